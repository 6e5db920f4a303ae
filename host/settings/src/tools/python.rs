//! pip and uv.

use crate::formats::{lines, toml};
use crate::importer::{Importer, Place};
use crate::keys::{Keys, Kind};

pub const MARKERS: &str = "pyproject.toml requirements.txt setup.py setup.cfg Pipfile .venv";

pub const PIP_KEYS: Keys = &[
    (Kind::Login, "client-cert"),
    (Kind::LoginHelper, "keyring-provider"),
    (Kind::Proxy, "proxy"),
    (Kind::Certificates, "cert"),
    (Kind::Locations, "index-url extra-index-url find-links constraint build-constraint"),
    (
        Kind::Plain,
        "break-system-packages compile default-timeout disable-pip-version-check format ignore-installed \
         ignore-requires-python index no-* only-binary pre prefer-binary progress-bar quiet require-* retries \
         root-user-action timeout trusted-host upgrade upgrade-strategy uploaded-prior-to use-* user verbose",
    ),
];
/// uv has most of these at the top, under `pip`, and as variables.
pub const UV_KEYS: Keys = &[
    (Kind::Login, "index-*-password"),
    (Kind::LoginHelper, "keyring-provider pip.keyring-provider"),
    (Kind::Proxy, "http-proxy https-proxy"),
    (
        Kind::Locations,
        "index index.url default-index *index-url *find-links constraint build-constraint override \
         python-install-mirror pypy-install-mirror",
    ),
    (
        Kind::Plain,
        "index.name index.default index.explicit index.format index.authenticate add-bounds allow-insecure-host \
         *compile-bytecode concurrent-* *exclude-newer exclude-newer-package.* fork-strategy frozen http-retries \
         http-timeout *index-strategy insecure-host locked managed-python native-tls no-* offline *prerelease preview \
         preview-features project-environment python python-downloads python-preference required-version \
         *require-hashes *resolution system-certs system-python *torch-backend venv-seed pip.break-system-packages \
         pip.emit-* pip.generate-hashes pip.no-* pip.only-binary pip.strict pip.system pip.universal",
    ),
];
/// Where the file of `PIP_CONFIG_FILE` goes. pip reads it in place of the user's own, and after those of a venv.
const CHOSEN_PIP_FILE: &str = "/.pi-sbx/pip.conf";

pub fn import(importer: &mut Importer) {
    let host = importer.host;
    let place = |from, to| Place::new(from, host.in_home(to), MARKERS);
    let pip = |importer: &mut Importer, text: &str| Ok(lines::python_ini(importer, PIP_KEYS, text));
    let uv = |importer: &mut Importer, text: &str| toml::filter(importer, UV_KEYS, text);

    let chosen = host.variable("PIP_CONFIG_FILE").map(|file| host.project.cwd.join(file));
    if let Some(file) = chosen.filter(|file| file.exists()) {
        importer.import(place(file, CHOSEN_PIP_FILE), pip);
        importer.settings.variables.insert("PIP_CONFIG_FILE".into(), CHOSEN_PIP_FILE.into());
    } else {
        importer.import(place(host.in_home(".pip/pip.conf"), ".pip/pip.conf"), pip);
        importer.import(place(host.in_config_home("pip/pip.conf"), ".config/pip/pip.conf"), pip);
    }
    let chosen = host.variable("UV_CONFIG_FILE").map(|file| host.project.cwd.join(file));
    importer
        .import(place(chosen.unwrap_or_else(|| host.in_config_home("uv/uv.toml")), ".config/uv/uv.toml"), uv);
    for file in host.parents().map(|folder| folder.join("uv.toml")) {
        importer.import(Place::new(file.clone(), file, MARKERS), uv);
    }
}
