//! Each tool's files as users have them, and what a sandbox gets of each.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use pi_sbx_base::Project;
use pi_sbx_base::paths::{ResolvedPath, canonical};

use crate::{Access, Denial, Host, Settings, import};

const SECRET: &str = "s3cr3t";

/// A sandbox that has only its workspace, `~/code/app`.
struct Machine {
    _scratch: tempfile::TempDir,
    project: Project,
}

impl Access for Machine {
    fn can_redirect(&self, path: &ResolvedPath) -> bool {
        path.is_controlled_by(&self.project.workspace)
    }

    fn is_shared(&self, path: &Path) -> bool {
        path.starts_with(&self.project.workspace)
    }

    fn is_named(&self, _: &Path) -> bool {
        false
    }

    fn is_private(&self, path: &Path) -> bool {
        self.project.home.starts_with(path) || path.starts_with(self.path(".ssh"))
    }

    fn denial(&self, path: &Path) -> Option<Denial> {
        path.starts_with(self.path("denied")).then(|| Denial { reason: "a rule".into(), covers_home: false })
    }

    fn variables(&self) -> Vec<&str> {
        vec!["PASSED_TOKEN", "CARGO_REGISTRIES_MY_OWN_TOKEN"]
    }

    fn set_values(&self) -> Vec<&str> {
        vec!["https://me:placeholder@set.test/simple"]
    }

    fn has_ssh(&self) -> bool {
        false
    }
}

impl Machine {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let home = canonical(scratch.path());
        let workspace = home.join("code/app");
        fs::create_dir_all(&workspace).unwrap();
        for (name, content) in files {
            fs::create_dir_all(home.join(name).parent().unwrap()).unwrap();
            fs::write(home.join(name), content).unwrap();
        }
        let project = Project { cwd: workspace.clone(), workspace, agent_dir: home.join(".pi/agent"), home };
        Self { _scratch: scratch, project }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.project.home.join(name)
    }

    /// Fails if anything of the result has the secret.
    fn import(&self, variables: &[(&str, &str)]) -> Settings {
        let variables: &BTreeMap<_, _> =
            &variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let settings = import(&Host { project: &self.project, git_store: None, variables, access: self });
        let texts = settings.files.values().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        for text in texts.chain([format!("{settings:?}")]) {
            assert!(!text.contains(SECRET), "{text}");
        }
        settings
    }

    fn copy_of(&self, name: &str) -> String {
        String::from_utf8(self.import(&[]).files.remove(&self.path(name)).unwrap_or_default()).unwrap()
    }
}

/// A file, its text, and a part that must come in.
const SAMPLES: [(&str, &str, &str); 11] = [
    (
        ".gitconfig",
        "[core]\nautocrlf = true\n[http]\nextraHeader = s3cr3t\n[new]\nkey = s3cr3t\n",
        "autocrlf = \"true\"",
    ),
    (
        ".gitconfig",
        "[url \"https://me:s3cr3t@a.test/\"]\ninsteadOf = a:\n[alias]\nx = !GH_TOKEN=s3cr3t gh\n",
        "[url \"https://a.test/\"]",
    ),
    (
        ".npmrc",
        "ignore-scripts=true\n//r.test/:_authToken=s3cr3t\n; s3cr3t\n_auth=s3cr3t\n",
        "ignore-scripts=true",
    ),
    (".npmrc", "//r.test/:_authToken=${PASSED_TOKEN}\n", "_authToken=${PASSED_TOKEN}"),
    (
        ".yarnrc.yml",
        "npmScopes:\n  a:\n    npmRegistryServer: https://r.test\n    npmAuthToken: s3cr3t\n",
        "https://r.test",
    ),
    (
        ".config/pip/pip.conf",
        "[global]\nextra-index-url =\n  https://a.test\n  https://me:s3cr3t@b.test\n",
        "\n    https://b.test",
    ),
    (
        ".config/uv/uv.toml",
        "[[index]]\nurl = \"https://r.test/simple?key=s3cr3t\"\n",
        "\"https://r.test/simple\"",
    ),
    (
        ".cargo/config.toml",
        "[registries.a]\nindex = \"https://r.test\"\ntoken = \"s3cr3t\"\n[env]\nA = \"s3cr3t\"\n",
        "https://r.test",
    ),
    (".config/go/env", "GOPROXY=https://me:s3cr3t@r.test,direct\n", "GOPROXY=https://r.test,direct"),
    (
        ".gradle/gradle.properties",
        "org.gradle.jvmargs=-Xmx1g -Da=s3cr3t\nrepoPassword=s3cr3t\n",
        "jvmargs=-Xmx1g\n",
    ),
    (
        ".m2/settings.xml",
        "<settings>\n<offline>true</offline><servers><server><password>s3cr3t</password></server></servers>\n</settings>\n",
        "<offline>true</offline>",
    ),
];

#[test]
fn a_login_is_reported_as_lost_unless_the_policy_gives_it() {
    let registry = |name| format!("[registries.{name}]\nindex = \"https://r.test\"\n");
    let is_reported = |files: &[(&str, &str)]| {
        let projects = [("code/app/Cargo.toml", ""), ("code/app/setup.py", "")];
        let files: Vec<_> =
            files.iter().chain(&projects).map(|(name, text)| (*name, text.as_bytes())).collect();
        Machine::with(&files).import(&[]).losses.iter().any(|loss| loss.needs_notice)
    };
    for (name, host, is_lost) in [("my-own", "set.test", false), ("other", "other.test", true)] {
        let index = format!("[global]\nindex-url = https://me:s3cr3t@{host}/simple/\n");
        assert_eq!(is_reported(&[(".config/pip/pip.conf", &index)]), is_lost, "{host}");
        let config = registry(name);
        let with_token = format!("{config}token = \"s3cr3t\"\n");
        assert_eq!(is_reported(&[(".cargo/config.toml", &with_token)]), is_lost, "{name}");
        let apart = [(".cargo/config.toml", &*config), (".cargo/credentials.toml", "")];
        assert_eq!(is_reported(&apart), is_lost, "{name}");
    }
}

#[test]
fn a_switch_that_insists_on_a_login_comes_in_only_with_one() {
    for (file, text, switch) in [
        (".yarnrc.yml", "npmAlwaysAuth: true\nnpmAuthToken: TOKEN\n", "npmAlwaysAuth: true"),
        (".npmrc", "always-auth=true\n//r.test/:_authToken=TOKEN\n", "always-auth=true"),
    ] {
        for (token, is_kept) in [("${PASSED_TOKEN}", true), ("${PASSED_TOKEN_2}", false), (SECRET, false)] {
            let copy = Machine::with(&[(file, text.replace("TOKEN", token).as_bytes())]).copy_of(file);
            assert_eq!(copy.contains(switch), is_kept, "{file} with {token}");
        }
    }
}

#[test]
fn settings_come_in_without_their_secrets_however_the_file_was_saved() {
    for (name, text, kept) in SAMPLES {
        let clean = Machine::with(&[(name, text.as_bytes())]).copy_of(name);
        assert!(clean.contains(kept), "{name}: {clean}");
        let marked = format!("\u{feff}{text}");
        let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [marked.into(), text.replace('\n', "\r\n").into(), text.trim_end().into(), utf16] {
            assert_eq!(Machine::with(&[(name, &saved)]).copy_of(name), clean, "{name}");
        }
    }
}

#[test]
fn what_would_change_a_result_is_named_as_lost() {
    for (name, text, loss) in [
        (
            ".gitconfig",
            "[commit]\ngpgsign\n",
            "commit.gpgsign, so what git makes in the sandbox is not signed",
        ),
        (".gitconfig", "[core\ns3cr3t", "all of it, because it is not valid"),
        (".gitconfig", "[core]\nhooksPath = ~/.ssh\n", "~/.ssh, because it may hold credentials"),
        (".gitconfig", "[core]\nhooksPath = ~/denied\n", "~/denied, because a rule"),
        (".cargo/config.toml", "\ntoken = s3cr3t", "all of it, because line 2 is not valid TOML"),
        (".npmrc", "registry=http://localhost:4873/", "the server of registry, because localhost"),
    ] {
        let settings =
            Machine::with(&[(name, text.as_bytes()), (".ssh/a", b""), ("denied/a", b"")]).import(&[]);
        assert!(
            matches!(&settings.losses[..], [only] if only.text.starts_with(loss)),
            "{:?}",
            settings.losses
        );
        assert!(settings.named_paths.is_empty());
    }
}

#[test]
fn a_filter_that_is_left_out_makes_git_fail() {
    let machine = Machine::with(&[(".gitconfig", b"[filter \"crypt\"]\nclean = openssl enc -k s3cr3t\n")]);
    assert_eq!(machine.copy_of(".gitconfig"), "[filter \"crypt\"]\n\trequired = \"true\"\n");
}

#[test]
fn only_listed_variables_come_in_and_of_a_pem_file_only_its_certificates() {
    let certificate = "-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----\n";
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{SECRET}\n-----END PRIVATE KEY-----\n{certificate}");
    let machine = Machine::with(&[("ca.pem", pem.as_bytes())]);
    let file = machine.path("ca.pem");
    let settings = machine.import(&[
        ("SSL_CERT_FILE", file.to_str().unwrap()),
        ("TZ", "UTC"),
        ("GITHUB_TOKEN", SECRET),
        ("npm_config__auth", SECRET),
        ("PIP_INDEX_URL", "https://me:s3cr3t@r.test"),
    ]);
    let names: Vec<_> = settings.variables.keys().filter(|name| !name.starts_with("pnpm")).collect();
    assert_eq!(
        names,
        ["CARGO_REGISTRIES_MY_OWN_CREDENTIAL_PROVIDER", "PIP_INDEX_URL", "SSL_CERT_FILE", "TZ"]
    );
    assert_eq!(settings.files[&file], certificate.as_bytes());
}

#[test]
fn a_file_that_the_sandbox_could_have_written_brings_in_nothing() {
    let machine = Machine::with(&[
        (".gitconfig", b"[include]\npath = ~/code/app/own\n[core]\nexcludesFile = ~/code/app/link\n"),
        ("code/app/own", b"[core]\nhooksPath = ~/private\n"),
        ("code/.cargo/config.toml", b"[source.a]\ndirectory = \"../private\"\n"),
        ("private/a", SECRET.as_bytes()),
    ]);
    symlink(machine.path("private/a"), machine.path("code/app/link")).unwrap();
    assert_eq!(machine.import(&[]).named_paths, [] as [PathBuf; 0]);
}
