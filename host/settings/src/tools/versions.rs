//! The files that choose a toolchain's version.

use pi_sbx_base::paths::canonical;

use crate::formats::toml;
use crate::importer::{Importer, Place};
use crate::keys::{Keys, Kind};
use crate::secrets::without_url_secrets;

/// These have no place for a secret but a URL. Each holds for all folders below its own.
const PLAIN_FILES: [&str; 11] = [
    ".editorconfig",
    ".go-version",
    ".java-version",
    ".node-version",
    ".nvmrc",
    ".python-version",
    ".ruby-version",
    ".sdkmanrc",
    ".tool-versions",
    "rust-toolchain",
    "rust-toolchain.toml",
];
const MISE_KEYS: Keys = &[
    (Kind::LoginHelper, "settings.*token* settings.*credential* settings.age.* settings.sops.*"),
    (Kind::Unwanted, "tools.*.install-env.* settings.env-file"),
    (Kind::Plain, "min-version alias.* tool-alias.* plugins.* settings.* tools.*"),
];

pub fn import(importer: &mut Importer) {
    let host = importer.host;
    let mise = |importer: &mut Importer, text: &str| {
        if text.parse::<::toml::Table>().is_ok_and(|table| table.contains_key("env")) {
            importer.lose(
                "[env], where secrets are often kept; environment.set gives the sandbox a variable".into(),
            );
        }
        toml::filter(importer, MISE_KEYS, text)
    };
    for folder in host.parents().chain([host.project.home.as_path()]) {
        let same = |name| Place::new(folder.join(name), folder.join(name), "");
        let is_private = |name| host.access.is_private(&canonical(&folder.join(name)));
        for name in PLAIN_FILES.into_iter().filter(|name| folder.join(name).exists() && !is_private(*name)) {
            importer.import(same(name), |importer, text| {
                importer.record("all of it".into(), true);
                Ok(without_url_secrets(text))
            });
        }
        for name in ["mise.toml", ".mise.toml"] {
            importer.import(same(name), mise);
        }
    }
    let global = host.variable("MISE_GLOBAL_CONFIG_FILE").map(|file| host.project.cwd.join(file));
    let global = global.unwrap_or_else(|| host.in_config_home("mise/config.toml"));
    importer.import(Place::new(global, host.in_home(".config/mise/config.toml"), ""), mise);
}
