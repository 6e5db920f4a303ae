//! Environment variables. Only those that come in are reported, since the rest are countless.

use super::{cargo, go, java, javascript, python};
use crate::importer::Importer;
use crate::keys::{Keys, Kind, kind_of};

const SOURCE: &str = "the environment";

const GENERAL: Keys = &[
    (
        Kind::Certificates,
        "ssl-cert-file ssl-cert-dir aws-ca-bundle bundle-ssl-ca-cert cargo-http-cainfo conda-ssl-verify curl-ca-bundle \
         deno-cert git-ssl-cainfo git-ssl-capath grpc-default-ssl-roots-file-path hex-cacerts-path httplib2-ca-certs \
         nix-ssl-cert-file node-extra-ca-certs requests-ca-bundle",
    ),
    (
        Kind::Path,
        "tzdir locpath locale-archive terminfo git-template-dir java-home jdk-home maven-home m2-home gradle-home \
         goroot android-home android-sdk-root android-ndk-home dotnet-root",
    ),
    (
        Kind::Plain,
        "user logname shell email tz lang language lc-all lc-address lc-collate lc-ctype lc-identification \
         lc-measurement lc-messages lc-monetary lc-name lc-numeric lc-paper lc-telephone lc-time \
         term colorterm no-color force-color clicolor clicolor-force ci do-not-track source-date-epoch \
         git-author-name git-author-email git-committer-name git-committer-email git-config-nosystem \
         git-lfs-skip-smudge git-ssl-no-verify \
         cc cxx ar cflags cxxflags cppflags ldflags makeflags cmake-build-parallel-level cmake-build-type \
         cmake-generator omp-num-threads \
         node-env node-no-warnings node-use-system-ca corepack-enable-* corepack-integrity-keys corepack-npm-registry \
         pythondontwritebytecode pythonhashseed pythonioencoding pythonunbuffered pythonutf8 pythonwarnings \
         virtual-env conda-prefix conda-default-env pyenv-root pyenv-version rbenv-root rbenv-version asdf-data-dir \
         asdf-*-version mise-env mise-*-version volta-home \
         rustflags rustdocflags rust-backtrace rust-min-stack rust-test-threads rustup-auto-install \
         rustup-dist-server rustup-toolchain",
    ),
];
const JAVA: Keys = &[(
    Kind::JavaOptions,
    "java-tool-options jdk-java-options -java-options java-opts maven-opts gradle-opts",
)];
const NODE_OPTIONS: Keys = &[(
    Kind::Plain,
    "--max-*-size --dns-result-order --enable-source-maps --experimental-vm-modules --no-deprecation --no-warnings \
     --openssl-legacy-provider --use-openssl-ca --use-system-ca",
)];
/// The keys that differ from those of Cargo's file only by `_` for a dot.
const CARGO: Keys = &[
    (Kind::Login, "registries-*-token"),
    (Kind::Locations, "registries-*-index"),
    (Kind::Command, "target-*-linker target-*-runner"),
    (
        Kind::Plain,
        "incremental build-incremental build-jobs build-rustflags build-target http-check-revoke http-multiplexing \
         http-timeout net-git-fetch-with-cli net-offline net-retry profile-* registries-*-protocol registry-default \
         resolver-* target-*-rustflags term-*",
    ),
];
const YARN: Keys = &[
    (Kind::Login, "npm-auth-token npm-auth-ident"),
    (Kind::Certificates, "ca-file-path https-ca-file-path"),
    (Kind::Plain, "registry npm-registry-server enable-* ignore-scripts node-linker unsafe-http-whitelist"),
];
/// Each tool's prefix, and the keys that follow it.
const FAMILIES: [(&str, Keys, &str); 10] = [
    ("", GENERAL, ""),
    ("", go::KEYS, go::MARKERS),
    ("", JAVA, java::MARKERS),
    ("npm_config_", javascript::KEYS, javascript::MARKERS),
    ("NPM_CONFIG_", javascript::KEYS, javascript::MARKERS),
    ("pnpm_config_", javascript::KEYS, javascript::MARKERS),
    ("YARN_", YARN, javascript::MARKERS),
    ("PIP_", python::PIP_KEYS, python::MARKERS),
    ("UV_", python::UV_KEYS, python::MARKERS),
    (cargo::PREFIX, CARGO, cargo::MARKERS),
];

pub fn import(importer: &mut Importer) {
    let host = importer.host;
    for (name, value) in host.variables.iter().filter(|(name, _)| !host.access.has_variable(name)) {
        let family = FAMILIES.into_iter().find_map(|(prefix, keys, markers)| {
            // Only npm's names are in lower case. Any other such name is a shell's own variable.
            let key =
                name.strip_prefix(prefix).filter(|key| !prefix.is_empty() || *key == key.to_uppercase())?;
            Some((kind_of(keys, key)?, markers))
        });
        let kept = match family {
            Some((kind, markers)) => {
                importer.within(SOURCE, markers, |importer| importer.judge_as(kind, name, value))
            }
            None if name == "NODE_OPTIONS" => {
                importer.within(SOURCE, "", |importer| node_options(importer, value))
            }
            None => None,
        };
        importer.settings.variables.extend(kept.map(|value| (name.clone(), value)));
    }
}

fn node_options(importer: &mut Importer, options: &str) -> Option<String> {
    let is_known = |word: &&str| kind_of(NODE_OPTIONS, word.split('=').next().unwrap_or(word)).is_some();
    // The value of such an option is a word of its own, which would be lost.
    let lacks_value =
        |word: &&str| !word.contains('=') && (word.starts_with("--max") || word.starts_with("--dns"));
    let kept: Vec<_> =
        options.split_whitespace().filter(is_known).filter(|word| !lacks_value(word)).collect();
    importer.record("NODE_OPTIONS".into(), !kept.is_empty());
    (!kept.is_empty()).then(|| kept.join(" "))
}
