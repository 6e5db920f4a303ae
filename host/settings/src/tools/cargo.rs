//! Cargo.

use std::path::PathBuf;

use crate::formats::toml;
use crate::importer::{Importer, Place};
use crate::keys::{Keys, Kind, variable_for};

pub const MARKERS: &str = "Cargo.toml";
/// That of Cargo's environment variables.
pub const PREFIX: &str = "CARGO_";

/// `build.target-dir` is not here, since the sandbox could not write it, nor is `env`, where people keep secrets.
pub const KEYS: Keys = &[
    (Kind::LoginOrVariable(PREFIX), "registries.*.token"),
    (Kind::Login, "registries.*.secret-key"),
    // The token of crates.io is only for publishing.
    (Kind::LoginHelper, "registry.token *credential-provider*"),
    (Kind::Proxy, "http.proxy"),
    (Kind::Certificates, "http.cainfo"),
    (Kind::Path, "source.*.directory source.*.local-registry"),
    (
        Kind::Command,
        "alias.* target.*.linker target.*.runner build.rustc-wrapper build.rustc-workspace-wrapper",
    ),
    (Kind::Locations, "registries.*.index source.*.registry source.*.git"),
    (
        Kind::Plain,
        "build.incremental build.jobs build.rustdocflags build.rustflags build.target build.warnings cargo-new.* \
         future-incompat-report.* http.check-revoke http.low-speed-limit http.multiplexing http.ssl-version* \
         http.timeout net.git-fetch-with-cli net.offline net.retry profile.* registries.*.protocol registry.default \
         resolver.* source.*.branch source.*.replace-with source.*.rev source.*.tag target.*.rustdocflags \
         target.*.rustflags term.* unstable.*",
    ),
];

pub fn import(importer: &mut Importer) {
    let host = importer.host;
    let own = host.path_from(&["CARGO_HOME"], ".cargo");
    let above = host.parents().map(|folder| (folder.join(".cargo"), folder.join(".cargo")));
    for (from, to) in above.chain([(own.clone(), host.in_home(".cargo"))]) {
        for name in ["config", "config.toml"] {
            let place = Place {
                base: from.parent().map(PathBuf::from),
                ..Place::new(from.join(name), to.join(name), MARKERS)
            };
            importer.import(place, |importer, text| toml::filter(importer, KEYS, text));
        }
    }
    // Cargo uses a registry's token only with a provider, and the user's own is left out.
    let registries = host
        .access
        .variables()
        .into_iter()
        .filter_map(|name| name.strip_prefix("CARGO_REGISTRIES_")?.strip_suffix("_TOKEN"));
    for registry in registries {
        importer
            .settings
            .variables
            .insert(format!("CARGO_REGISTRIES_{registry}_CREDENTIAL_PROVIDER"), "cargo:token".into());
    }
    // The file has nothing but tokens, so it is not even read.
    let credentials = own.join("credentials.toml");
    if credentials.exists() && !host.access.is_shared(&credentials) {
        let keys = importer.settings.reports.iter().flat_map(|report| &report.kept);
        let lacks_token =
            keys.filter_map(|key| key.strip_prefix("registries.")?.strip_suffix(".index")).any(|name| {
                !host.access.has_variable(&variable_for(PREFIX, &format!("registries.{name}.token")))
            });
        importer.within(&host.short(&credentials), MARKERS, |importer| {
            importer.lose_login("each token", lacks_token)
        });
    }
}
