//! Who trusts which certificate authority, while the policy has secrets.
//!
//! The proxy answers for a secret's domains, so each toolchain in the sandbox must trust the session's authority.
//! The proxy in turn trusts what the host does, but no file that a sandbox could have written.

use std::path::{Path, PathBuf};

use pi_sbx_base::paths::{ResolvedPath, canonical};
use pi_sbx_policy::AccessPlan;
use pi_sbx_proxy::Certificates;

use super::environment::Variables;
use super::java;
use super::layers::{Files, Layers};

/// Of Debian, Arch and NixOS; of Fedora, old and new; of openSUSE; and of Alpine.
const SYSTEM_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const BUNDLE: &str = "/.pi-sbx/authorities/all.pem";
const BUNDLE_VARIABLES: [&str; 14] = [
    "AWS_CA_BUNDLE",
    "BUNDLE_SSL_CA_CERT",
    "CARGO_HTTP_CAINFO",
    "CONDA_SSL_VERIFY",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HEX_CACERTS_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
/// Without the system's, which Node would parse at each start.
const EXTRA_BUNDLE: &str = "/.pi-sbx/authorities/extra.pem";
const EXTRA_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";

pub fn for_servers(plan: &AccessPlan, variables: &Variables) -> Certificates {
    let named = named_files(plan, variables).filter(|file| !plan.can_redirect(&ResolvedPath::new(file)));
    system().and(&Certificates::read(named))
}

pub fn add_authority(
    layers: &mut Layers,
    files: &mut Files,
    variables: &mut Variables,
    plan: &AccessPlan,
    root: &Certificates,
) {
    let mut named: Vec<_> = named_files(plan, variables).collect();
    let extra = Certificates::read(&named).and(root);
    let all = system().and(&extra);
    // For a program that reads no variable, or whose own settings name a file.
    named.extend(SYSTEM_BUNDLES.map(PathBuf::from));
    let addition = [b"\n".into(), root.to_pem()].concat();
    for file in named {
        match files.get_mut(&canonical(&file)) {
            Some(copy) => copy.extend(&addition),
            None => _ = layers.amend(plan, &file, |own| [&own[..], &addition].concat()),
        }
    }
    for store in java::trust_stores(plan, variables) {
        layers.amend(plan, &store, |own| root.add_to_java_store(&own).unwrap_or_else(|| all.to_java_store()));
    }
    files.extend([(BUNDLE.into(), all.to_pem()), (EXTRA_BUNDLE.into(), extra.to_pem())]);
    variables.extend(BUNDLE_VARIABLES.map(|name| (name.into(), BUNDLE.into())));
    variables.insert(EXTRA_VARIABLE.into(), EXTRA_BUNDLE.into());
}

fn system() -> Certificates {
    Certificates::read(SYSTEM_BUNDLES.iter().find(|file| Path::new(file).is_file()))
}

/// What the user's settings and the sandbox's variables name.
fn named_files(plan: &AccessPlan, variables: &Variables) -> impl Iterator<Item = PathBuf> {
    let values = BUNDLE_VARIABLES.iter().chain([&EXTRA_VARIABLE]).filter_map(|name| variables.get(*name));
    values
        .map(|value| plan.workspace.join(value))
        .filter(|file| file.is_file())
        .chain(plan.settings.authorities.iter().cloned())
}
