//! What the sandbox gets in place of the user's secrets: placeholders, and a way for git to log in with them.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use pi_sbx_base::Problem;
use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_base::text::shell_word;
use pi_sbx_policy::domain::{HOST_ALIAS, Pattern};
use pi_sbx_policy::{AccessPlan, Policy, Secret};
use pi_sbx_proxy::{Authority, RunCommand, Secrets};

use super::environment::{self, Variables};
use super::layers::Files;
use super::trust;
use crate::kind::Context;

/// Long enough to unlock a password manager.
const COMMAND_TIME: Duration = Duration::from_secs(60);
const HELPER_PATH: &str = "/.pi-sbx/git-credential";
/// Git's own matching of URLs has no way to say "any port" or "any depth".
const HELPER_START: &str = r#"# Gives git the placeholder of the secret for a domain.
[ "$1" = get ] || exit 0
protocol= host= username=
while IFS= read -r line; do
	case $line in
	protocol=*) protocol=${line#*=} ;;
	host=*) host=${line#*=} ;;
	username=*) username=${line#*=} ;;
	esac
done
case $protocol,${host##*]} in
http,*:* | https,*:*) ;;
http,*) host=$host:80 ;;
https,*) host=$host:443 ;;
*) exit 0 ;;
esac
login() { printf 'username=%s\npassword=%s\n' "${username:-$1}" "$2"; }
case $host in
"#;

/// Made when it is first needed, and kept when the sandbox restarts.
pub type SessionAuthority = RefCell<Option<Rc<Authority>>>;

/// Returns `None` if the policy has no secret that can be used.
pub fn prepare(
    context: &Rc<Context>,
    policy: &Policy,
    plan: &AccessPlan,
    authority: &SessionAuthority,
) -> Result<Option<Rc<Secrets>>, Problem> {
    if policy.secrets().next().is_none() {
        return Ok(None);
    }
    let known = authority.take().map_or_else(|| Authority::generate().map(Rc::new), Ok)?;
    authority.replace(Some(known.clone()));
    let trusted = trust::for_servers(plan, &environment::variables(policy, plan));
    let (audit, frontend) = (context.audit.clone(), context.frontend.clone());
    let secrets = Secrets::new(policy.secrets(), runner(context, plan), known, trusted, audit, frontend);
    let has_any = secrets.iter().next().is_some();
    Ok(has_any.then(|| Rc::new(secrets)))
}

fn runner(context: &Rc<Context>, plan: &AccessPlan) -> RunCommand {
    let shared = Rc::new((context.clone(), plan.clone()));
    Box::new(move |line| {
        let shared = shared.clone();
        Box::pin(async move {
            let (context, plan) = &*shared;
            let is_writable = |path: &Path| {
                let path = ResolvedPath::new(path);
                plan.can_redirect(&path) || plan.caches.iter().any(|caches| path.is_controlled_by(caches))
            };
            context.programs.run_outside(&line, is_writable, COMMAND_TIME).await
        })
    })
}

pub fn add_placeholders(files: &mut Files, variables: &mut Variables, secrets: &Secrets) {
    let cases: String = secrets.iter().map(helper_case).collect();
    files.insert(HELPER_PATH.into(), format!("{HELPER_START}{cases}esac\n").into());
    // In variables, since the home folder may be the host's own.
    let count: u16 =
        variables.get("GIT_CONFIG_COUNT").and_then(|count| count.to_str()?.parse().ok()).unwrap_or(0);
    variables.insert(format!("GIT_CONFIG_KEY_{count}"), "credential.helper".into());
    variables.insert(format!("GIT_CONFIG_VALUE_{count}"), format!("!/bin/sh {HELPER_PATH}").into());
    variables.insert("GIT_CONFIG_COUNT".into(), count.saturating_add(1).to_string().into());
    variables.extend(secrets.iter().map(|secret| (secret.name.clone(), secret.placeholder().into())));
}

fn helper_case(secret: &Secret) -> String {
    let globs: Vec<_> = secret.domains.iter().flat_map(shell_globs).collect();
    format!(
        "{}) login {} {} ;;\n",
        globs.join(" | "),
        shell_word(&secret.username),
        shell_word(&secret.placeholder())
    )
}

/// The shell's patterns for each `host:port` that a domain stands for.
fn shell_globs(pattern: &Pattern) -> Vec<String> {
    let mut glob = pattern.to_string();
    if !glob.rsplit(']').next().is_some_and(|end| end.contains(':')) {
        glob += ":*";
    }
    let alias = glob.strip_prefix("localhost:").map(|port| format!("{HOST_ALIAS}:{port}"));
    [glob.replace('[', "\\[").replace(']', "\\]")].into_iter().chain(alias).collect()
}
