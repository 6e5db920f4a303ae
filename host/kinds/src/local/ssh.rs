//! Leads ssh through the proxy, once the user has allowed their agent. No key comes in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use pi_sbx_base::Frontend;
use pi_sbx_base::files::read_bounded;
use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_base::text::decode;
use pi_sbx_policy::AccessPlan;
use pi_sbx_policy::plan::globs;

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
    let mut includes = Includes { plan, files, copies: BTreeMap::new() };
    let config = own + &includes.filter(&plan.home.join(".ssh/config"));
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

/// Gives each included file a filtered copy of its own, so that ssh itself decides which of them apply.
struct Includes<'a> {
    plan: &'a AccessPlan,
    files: &'a mut Files,
    copies: BTreeMap<PathBuf, String>,
}

impl Includes<'_> {
    fn filter(&mut self, file: &Path) -> String {
        known_settings(&read(self.plan, file), |glob| {
            let copies: Vec<_> = self.matches(glob).into_iter().map(|file| self.copy(file)).collect();
            copies.iter().map(|copy| format!("Include {copy}\n")).collect()
        })
    }

    /// As in a shell: in the order of their bytes, and a hidden name only where the glob has its dot.
    fn matches(&self, glob: &str) -> Vec<PathBuf> {
        let home = PathBuf::from(Pattern::escape(&self.plan.home.to_string_lossy()));
        let glob = globs::absolute(glob, &home.join(".ssh"), &home);
        let Ok(pattern) = Pattern::new(&glob.to_string_lossy()) else { return Vec::new() };
        let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
        let all = glob::glob(pattern.as_str()).into_iter().flatten().flatten();
        let mut found: Vec<_> = all.filter(|file| pattern.matches_path_with(file, options)).collect();
        found.sort_by(|one, other| one.as_os_str().cmp(other.as_os_str()));
        found
    }

    fn copy(&mut self, file: PathBuf) -> String {
        let name = format!("{CONFIG}-{}", self.copies.len());
        if let Some(known) = self.copies.get(&file) {
            return known.clone();
        }
        self.copies.insert(file.clone(), name.clone());
        let text = self.filter(&file);
        self.files.insert(name.clone().into(), text.into());
        name
    }
}

/// The lines of an ssh config that have one of the keywords. A `Match` can run a program, so its block is left out.
/// `include` gives the lines for one argument of an `Include`.
fn known_settings(config: &str, mut include: impl FnMut(&str) -> String) -> String {
    let (mut kept, mut is_in_match) = (String::new(), false);
    for line in config.lines().map(str::trim) {
        let is_match_all = line.to_ascii_lowercase().split_whitespace().eq(["match", "all"]);
        let line = if is_match_all { "Host *" } else { line };
        let keyword = line.split([' ', '\t', '=']).next().unwrap_or_default().to_ascii_lowercase();
        is_in_match = keyword == "match" || is_in_match && keyword != "host";
        if !is_in_match && KEYWORDS.contains(&keyword.as_str()) {
            kept.extend([line, "\n"]);
        } else if !is_in_match && keyword == "include" {
            let arguments = shlex::split(line[keyword.len()..].trim_start_matches([' ', '\t', '=']));
            kept.extend(arguments.iter().flatten().map(|glob| include(glob)));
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
                      Match exec \"x\"\n User a\n Include a\n# User b\nHOST *\n User c\n SetEnv TOKEN=d\n\
                      include = d/* \"e f\" # g";
        assert_eq!(
            known_settings(config, |glob| format!("<{glob}>")),
            "Host work\nHostName=git.test\nport 22\nHOST *\nUser c\n<d/*><e f>"
        );
    }
}
