//! Leads ssh through the proxy, once the user has allowed their agent. No key comes in.

use std::path::Path;

use pi_sbx_base::Frontend;
use pi_sbx_base::files::read_bounded;
use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_base::text::decode;
use pi_sbx_policy::AccessPlan;

use super::environment::{PROXY_PORT, Variables};
use super::launch::WORKER;
use super::layers::{Files, Layer, Layers};

const CONFIG: &str = "/.pi-sbx/ssh/config";
const KNOWN_HOSTS: &str = "/.pi-sbx/ssh/known_hosts";
const SYSTEM_FOLDER: &str = "/etc/ssh";
/// What says where a name leads, and how its server is checked.
const KEYWORDS: [&str; 6] = ["host", "hostname", "user", "port", "hostkeyalias", "stricthostkeychecking"];
const MAX_FILE_BYTES: u64 = 16 << 20;

pub fn use_agent(layers: &mut Layers, files: &mut Files, variables: &mut Variables, plan: &AccessPlan) {
    let Some(agent) = &plan.ssh_agent else { return };
    let own =
        format!("ProxyCommand {WORKER} tunnel {PROXY_PORT} '%h' %p\nGlobalKnownHostsFile {KNOWN_HOSTS}\n");
    let config = own + &known_settings(&read(plan, &plan.home.join(".ssh/config")));
    let lists = [plan.home.join(".ssh/known_hosts"), Path::new(SYSTEM_FOLDER).join("ssh_known_hosts")];
    files.insert(KNOWN_HOSTS.into(), lists.map(|file| read(plan, &file) + "\n").concat().into());
    // The system's ssh finds it in place of the host's folder, which is hidden. Git tells any other ssh of it.
    let folder = Path::new(SYSTEM_FOLDER);
    if folder.is_dir() && !folder.is_symlink() && plan.rules.read_denial(folder).is_some() {
        layers.0.entry(folder.into()).or_insert(Layer::EmptyReadOnly);
        files.insert(folder.join("ssh_config"), config.clone().into());
    }
    files.insert(CONFIG.into(), config.into());
    variables.entry("GIT_SSH_COMMAND".into()).or_insert(format!("ssh -F {CONFIG}").into());
    variables.insert("SSH_AUTH_SOCK".into(), agent.into());
}

/// The note for a failed command whose output shows a failure of ssh that the host might not have had.
pub fn explain(plan: &AccessPlan, output: &[u8], frontend: &dyn Frontend) -> Option<String> {
    let output = String::from_utf8_lossy(output);
    if plan.ssh_agent.is_none() {
        return ["ssh: Could not resolve hostname", "ssh: connect to host"]
            .iter()
            .any(|sign| output.contains(sign))
            .then(|| {
                let allow = frontend.command("allow ssh-agent");
                format!("ssh can leave the sandbox, through its proxy, once the user has run `{allow}`.")
            });
    }
    let note = if output.contains("Host key verification failed") {
        "ssh in the sandbox knows the servers that the host's ~/.ssh/known_hosts had when the sandbox started, unless the \
         policy denies that file. The user can connect once on the host, and then restart the sandbox."
    } else if output.contains("Permission denied (publickey") {
        "ssh in the sandbox has only the keys in the user's agent. The user can add one on the host with `ssh-add`."
    } else {
        return None;
    };
    Some(note.into())
}

/// A file's text, unless the user's own rules hide it or the sandbox could lead the read elsewhere.
fn read(plan: &AccessPlan, path: &Path) -> String {
    let (file, rules) = (ResolvedPath::new(path), plan.users_rules());
    let is_denied = [path, &file.real].iter().any(|path| rules.read_denial(path).is_some());
    let bytes =
        (!is_denied && !plan.can_redirect(&file)).then(|| read_bounded(&file.real, MAX_FILE_BYTES).ok());
    decode(&bytes.flatten().unwrap_or_default()).0.into()
}

/// The lines of an ssh config that have one of the keywords. A `Match` can run a program, so its block is left out.
fn known_settings(config: &str) -> String {
    let (mut kept, mut is_in_match) = (String::new(), false);
    for line in config.lines().map(str::trim) {
        let keyword = line.split([' ', '\t', '=']).next().unwrap_or_default().to_ascii_lowercase();
        is_in_match = keyword == "match" || is_in_match && keyword != "host";
        if !is_in_match && KEYWORDS.contains(&keyword.as_str()) {
            kept.extend([line, "\n"]);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_where_a_name_leads_is_kept_of_a_config() {
        let config = "Host work\r\n  HostName=git.test\r\n\tport 22\r\n IdentityFile ~/.ssh/a\r\n ProxyCommand sshpass -p pw\r\n\
                      Match exec \"x\"\n User a\n# User b\nHOST *\n User c\n SetEnv TOKEN=d";
        assert_eq!(known_settings(config), "Host work\nHostName=git.test\nport 22\nHOST *\nUser c\n");
    }
}
