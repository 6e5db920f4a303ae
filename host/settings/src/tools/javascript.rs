//! npm, pnpm, Yarn and Bun.

use std::path::PathBuf;

use pi_sbx_base::paths::ResolvedPath;

use crate::formats::{lines, toml, yaml};
use crate::importer::{Importer, Place};
use crate::keys::{Keys, Kind};

pub const MARKERS: &str = "package.json";

/// The keys of npm, pnpm and Yarn 1, which read each other's files.
pub const KEYS: Keys = &[
    (Kind::Login, "-auth -authtoken -password *:-auth *:-authtoken *:-password key *:keyfile *tokenhelper"),
    (Kind::LoginSwitch, "always-auth *:always-auth"),
    (Kind::Proxy, "proxy http-proxy https-proxy"),
    (Kind::Certificates, "cafile *:cafile"),
    (
        Kind::Plain,
        "registry @*:registry ca strict-ssl replace-registry-host omit-lockfile-registry-resolved disturl *-mirror \
         *-binary-host *-binary-site access allow-git allow-same-version audit audit-level before bin-links color \
         commit-hooks cpu engine-strict fetch-* force foreground-scripts format-package-lock fund git-tag-version \
         if-present ignore-scripts include init-author-* init.author.* init-license init.license init-private \
         init-type init-version init.version install-links install-strategy legacy-bundling legacy-peer-deps libc \
         lockfile-version loglevel maxsockets message min-release-age offline omit optional os package-lock \
         prefer-* preid production progress save save-* scope script-shell strict-peer-deps tag \
         tag-version-prefix unicode update-notifier yes \
         auto-install-peers child-concurrency dedupe-* enable-pre-post-scripts frozen-lockfile hoist hoist-* \
         link-workspace-packages lockfile manage-package-manager-versions minimum-release-age* \
         network-concurrency node-linker only-built-dependencies package-import-method package-manager-strict* \
         public-hoist-pattern resolution-mode resolve-peers-from-workspace-root shamefully-hoist shell-emulator \
         side-effects-cache store-dir strict-dep-builds strict-peer-dependencies trust-policy verify-* \
         ignore-engines ignore-optional network-timeout pure-lockfile version-* exact",
    ),
];
/// The keys of Yarn 2 and later, and of pnpm's YAML file.
const YAML_KEYS: Keys = &[
    (Kind::Login, "*npmauthtoken *npmauthident httpskeyfilepath"),
    (Kind::LoginSwitch, "*npmalwaysauth"),
    (Kind::Proxy, "httpproxy httpsproxy"),
    (Kind::Certificates, "cafilepath httpscafilepath networksettings.*cafilepath"),
    (
        Kind::Plain,
        "*npmregistryserver *npmpublishregistry checksumbehavior compressionlevel defaultsemverrangeprefix enable* \
         httpretry httptimeout initscope networkconcurrency nmhoistinglimits nmmode nodelinker npmminimalagegate \
         npmpreapprovedpackages pnpmode supportedarchitectures.* unsafehttpwhitelist \
         registry registries.* autoinstallpeers blockexoticsubdeps enginestrict ignorescripts minimumreleaseage* \
         packageimportmethod resolutionmode saveexact saveprefix shamefullyhoist strictdepbuilds \
         strictpeerdependencies trustpolicy",
    ),
];
const BUN_KEYS: Keys = &[
    (Kind::Login, "install.*.token install.*.password"),
    (Kind::Unwanted, "install.*.username"),
    (Kind::Certificates, "install.cafile"),
    (
        Kind::Plain,
        "telemetry install.registry install.registry.url install.scopes.* install.auto install.ca install.dev \
         install.exact install.frozenlockfile install.ignorescripts install.linker install.minimumreleaseage* \
         install.optional install.peer install.production install.savetextlockfile",
    ),
];
/// For a sandbox that has the host's home folder, in which `.npmrc` is hidden.
const SPARE_NPMRC: &str = "/.pi-sbx/npmrc";

pub fn import(importer: &mut Importer) {
    let host = importer.host;
    let place = |from: PathBuf, to: &str| Place::new(from, host.in_home(to), MARKERS);
    let npmrc = |importer: &mut Importer, text: &str| Ok(lines::npmrc(importer, KEYS, text));
    let yaml = |importer: &mut Importer, text: &str| yaml::filter(importer, YAML_KEYS, text);

    let (usual, from) = (
        host.in_home(".npmrc"),
        host.path_from(&["npm_config_userconfig", "NPM_CONFIG_USERCONFIG"], ".npmrc"),
    );
    let is_taken = importer.is_in_shared_folder(&usual)
        && (from != usual || !host.access.is_shared(&ResolvedPath::new(&usual).real));
    if importer.import(place(from, if is_taken { SPARE_NPMRC } else { ".npmrc" }), npmrc) && is_taken {
        importer.settings.variables.insert("npm_config_userconfig".into(), SPARE_NPMRC.into());
    }
    importer.import(place(host.in_config_home("pnpm/rc"), ".config/pnpm/rc"), npmrc);
    importer.import(place(host.in_config_home("pnpm/config.yaml"), ".config/pnpm/config.yaml"), yaml);
    importer.import(place(host.in_config_home("pnpm/auth.ini"), ".config/pnpm/auth.ini"), npmrc);
    pin_pnpm_store(importer);
    for folder in host.parents().chain([host.project.home.as_path()]) {
        let same = |name| Place {
            base: Some(folder.into()),
            ..Place::new(folder.join(name), folder.join(name), MARKERS)
        };
        importer.import(same(".yarnrc"), |importer, text| Ok(lines::yarnrc(importer, KEYS, text)));
        importer.import(same(".yarnrc.yml"), yaml);
    }
    let bunfig = host.path_from(&["XDG_CONFIG_HOME"], "").join(".bunfig.toml");
    importer.import(place(bunfig, ".bunfig.toml"), |importer, text| toml::filter(importer, BUN_KEYS, text));
}

/// Names the store that pnpm has on the host. Left to itself, pnpm would find that it cannot link from there into
/// the workspace, and make a store in the project; and it refuses a `node_modules` that came from another store.
fn pin_pnpm_store(importer: &mut Importer) {
    let host = importer.host;
    let rc = host.in_home(".config/pnpm/rc");
    let texts = [&rc, &host.in_home(".npmrc")]
        .map(|file| importer.settings.files.get(file).cloned().unwrap_or_default());
    let texts = texts.each_ref().map(|text| String::from_utf8_lossy(text));
    let chosen = texts
        .iter()
        .flat_map(|text| text.lines())
        .filter_map(|line| line.strip_prefix("store-dir="))
        .next_back();
    let store = match chosen.map(|value| importer.named_path(value.trim_matches(['"', '\'']))) {
        Some(Some(store)) => store,
        Some(None) => return,
        None if host.variable("PNPM_HOME").is_some() => host.path_from(&["PNPM_HOME"], "").join("store"),
        None => host.path_from(&["XDG_DATA_HOME"], ".local/share").join("pnpm/store"),
    };
    // A cache cannot be mounted where a read-only folder has no such name.
    let has_no_place = !store.is_dir() && importer.is_in_shared_folder(&store);
    let store = if has_no_place { host.in_home(".cache/pnpm/store") } else { store };
    let settings = &mut importer.settings;
    settings.files.entry(rc).or_default().extend(format!("store-dir={}\n", store.display()).bytes());
    settings.variables.insert("pnpm_config_store_dir".into(), store.display().to_string());
    settings.pnpm_store = Some(store);
}
