//! `/sbx allow`.

use super::consents::{Consent, Consents, Scope};
use super::layout::{Layout, globs};
use super::policy::Policy;
use super::proxy::{Rules, Verdict};
use crate::host::{Host, canonical, home};
use crate::link::UserAnswer;
use crate::policy::PathList;
use crate::policy::pattern::Pattern;
use crate::problem::{Problem, printable};
use crate::trail::Trail;

const USAGE: &str = "Use `/sbx allow [--session | --project | --always] DOMAIN`, or the same with `[--write] PATH`. \
                     A path starts with /, ~ or a dot.";
const SCOPES: [(&str, &str, Scope); 3] = [
    ("--session", "For this session", Scope::Session),
    ("--project", "For this project", Scope::Project),
    ("--always", "Always", Scope::Always),
];
const RESTART: &str = "This restarts the sandbox's worker: running commands end, and its /tmp is emptied.";

/// Returns what to tell the user, and whether the worker must restart.
pub async fn allow(host: &Host, argument: &str) -> Result<(String, bool), Problem> {
    let (mut writes, mut scope) = (false, None);
    let mut take_option = |word: &str| {
        let named = SCOPES.iter().find(|(option, ..)| *option == word).map(|(.., scope)| *scope);
        (writes, scope) = (writes || word == "--write", named.or(scope));
        named.is_some() || word == "--write"
    };
    // What lies between the options is kept as it was typed: a path may have spaces.
    let mut subject = argument.trim();
    while let Some((_, rest)) = subject.split_once(' ').filter(|(word, _)| take_option(word)) {
        subject = rest.trim_start();
    }
    while let Some((rest, _)) = subject.rsplit_once(' ').filter(|(_, word)| take_option(word)) {
        subject = rest.trim_end();
    }
    let subject = ['"', '\'']
        .iter()
        .find_map(|quote| subject.strip_prefix(*quote)?.strip_suffix(*quote))
        .unwrap_or(subject);
    let is_path = subject.starts_with(['/', '~', '.']);
    if subject.is_empty() || subject.starts_with('-') || writes && !is_path {
        return Err(Problem::new("That names nothing to allow.", USAGE));
    }
    let (consent, deed) = if is_path { path(host, subject, writes).await? } else { domain(host, subject)? };
    let restarts = is_path && host.local.warden().is_some();
    let warning = if restarts { format!(" {RESTART}") } else { String::new() };
    let scope = match scope {
        Some(scope) => scope,
        None => match host.user.ask(format!("Let the built-in sandbox {deed}?{warning}"), &options()).await {
            UserAnswer::Picked(index) if (1..=SCOPES.len()).contains(&index) => SCOPES[index - 1].2,
            UserAnswer::Absent => return Err(Problem::new("This Pi has no way to ask for how long.", USAGE)),
            _ => return Ok(("Nothing was allowed.".into(), false)),
        },
    };
    Consents::of(host).add(consent, scope)?;
    Ok((format!("Allowed {}: the built-in sandbox may {deed}.{warning}", scope.phrase()), restarts))
}

fn options() -> Vec<&'static str> {
    ["No"].into_iter().chain(SCOPES.map(|(_, label, _)| label)).collect()
}

fn domain(host: &Host, text: &str) -> Result<(Consent, String), Problem> {
    if !text.contains(['.', ':']) && host.cwd.join(text).exists() {
        return Err(Problem::new(
            format!("\"{text}\" could be a domain or a path."),
            format!("Write ./{text} for the path, or add the domain's port."),
        ));
    }
    let pattern: Pattern =
        text.parse().map_err(|why| Problem::new(format!("\"{text}\" is not a domain: {why}."), USAGE))?;
    let rules = Rules::of(&Policy::load(host)?);
    if let Some(Verdict::Denied(why)) = pattern.example().map(|target| rules.judge(&target)) {
        return Err(Problem::new(format!("{pattern} stays refused: {why}."), "Remove that entry first."));
    }
    Ok((Consent::Domain(pattern.to_string()), format!("reach {pattern}")))
}

/// It is tried out first, so that nothing is stored that would have no effect or would keep tools closed.
async fn path(host: &Host, text: &str, writes: bool) -> Result<(Consent, String), Problem> {
    let given = globs::absolute(text, &canonical(&host.cwd), &home());
    let trail = Trail::follow(&given);
    let Some(real) = trail.real.to_str().filter(|_| trail.exists()) else {
        return Err(Problem::new(
            format!("{} does not exist.", given.display()),
            "Create it first. Globs belong in sandbox.json.",
        ));
    };
    let (mut policy, origin) = (Policy::load(host)?, "/sbx allow");
    policy.approved_paths.push((
        given.clone(),
        if writes { PathList::AllowWrite } else { PathList::AllowRead },
        origin.into(),
    ));
    let layout = Layout::plan(host, &policy).await?;
    if !layout.grants.iter().any(|grant| grant.origin == origin && grant.writable == writes) {
        let warning = layout.warnings.iter().find(|warning| warning.contains(origin)).cloned();
        if let Some(warning) = warning {
            return Err(Problem::new(warning, "`/sbx policy` shows the rules."));
        }
        let denial = if writes {
            layout.rules.write_denial(&trail.real)
        } else {
            layout.rules.read_denial(&trail.real)
        };
        let why = denial.map_or("it is hidden, or the sandbox has its own", |rule| &rule.reason);
        return Err(Problem::new(
            format!("{real} cannot be allowed: {why}."),
            "Make the change on the host, for example with `!YOLO COMMAND`. `/sbx policy` shows the rules.",
        ));
    }
    Ok(match writes {
        true => (Consent::Write(real.into()), format!("read and write {}", printable(real))),
        false => (Consent::Read(real.into()), format!("read {}", printable(real))),
    })
}
