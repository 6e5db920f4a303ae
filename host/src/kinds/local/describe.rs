//! The rules in force, in words: `/sbx policy` for the user, and a briefing for the model.

use std::mem::discriminant;
use std::path::Path;

use pi_sbx_protocol::path_rules::Effect;

use super::consents::{Consent, Consents};
use super::layout::{Layout, Role, globs};
use super::policy::{Entry, Policy};
use super::proxy::Rules;
use crate::host::Host;
use crate::link::Briefing;
use crate::policy::pattern::HOST_ALIAS;
use crate::policy::{Mode, PathList, Setting};
use crate::problem::{Problem, printable};

const LATER_MATCHES: &str = "Mounts cannot deny a name that does not exist yet, and globs expand on connecting. A later \
match of a deny rule is refused by the file tools at once, but commands can use it until the turn ends. It is then \
reported and protected.";
const MAX_DOMAINS: usize = 30;

pub async fn describe(host: &Host) -> Result<String, Problem> {
    let Some(warden) = host.local.warden() else {
        let policy = Policy::load(host)?;
        let layout = Layout::plan(host, &policy).await?;
        return Ok(page(
            "The built-in sandbox is not in use. With `/sbx local`, this would be its policy.",
            host,
            &policy,
            &layout,
            Vec::new(),
        ));
    };
    let reports =
        warden.gate.reports.borrow().iter().map(|(target, why)| format!("{target}: {why}")).collect();
    let settings =
        |policy: &Policy| policy.entries.iter().map(|entry| entry.setting.clone()).collect::<Vec<_>>();
    let is_current = Policy::load(host).is_ok_and(|now| settings(&now) == settings(&warden.policy));
    let title = match is_current {
        true => "The built-in sandbox's policy.",
        false => "The built-in sandbox's policy. Its files have changed since; `/sbx on` applies them.",
    };
    Ok(page(title, host, &warden.policy, &warden.layout, reports))
}

fn page(title: &str, host: &Host, policy: &Policy, layout: &Layout, reports: Vec<String>) -> String {
    let mut lines = vec![title.to_owned()];
    for (heading, rows) in [
        ("Writable", grants(layout, true)),
        ("Denied", denials(policy, layout)),
        ("Network", network(host, policy)),
        ("Readable", grants(layout, false)),
        ("Other", other(policy, layout)),
        ("Waived in shadow mode", reports),
        ("No such path now", absent_paths(policy, layout)),
        ("Not in force", [&policy.warnings[..], &layout.warnings[..]].concat()),
    ] {
        if !rows.is_empty() {
            lines.push(format!("{heading}:"));
            lines.extend(rows.iter().map(|row| format!("  {}", printable(row))));
        }
    }
    lines.push(LATER_MATCHES.into());
    lines.join("\n")
}

fn short(path: &Path, layout: &Layout) -> String {
    match (path.strip_prefix(&layout.workspace), path.strip_prefix(&layout.home)) {
        (Ok(rest), _) if path != layout.workspace => rest.display().to_string(),
        (_, Ok(rest)) => format!("~/{}", rest.display()),
        _ => path.display().to_string(),
    }
}

fn grants(layout: &Layout, writable: bool) -> Vec<String> {
    let is_default = |role| matches!(role, Role::Toolchain | Role::System);
    let all = || layout.grants.iter().filter(|grant| grant.writable == writable);
    let chosen = all().filter(|grant| !is_default(grant.role));
    let mut rows: Vec<_> =
        chosen.map(|grant| format!("{}  ({})", short(&grant.path, layout), grant.origin)).collect();
    let mut defaults: Vec<_> = all().filter(|grant| is_default(grant.role)).collect();
    defaults.sort_by_key(|grant| &grant.path);
    defaults.dedup_by(|inner, outer| inner.path.starts_with(&outer.path));
    for (role, origin) in [(Role::Toolchain, "toolchains"), (Role::System, "the system")] {
        let paths: Vec<_> = defaults
            .iter()
            .filter(|grant| grant.role == role)
            .map(|grant| short(&grant.path, layout))
            .collect();
        rows.extend((!paths.is_empty()).then(|| format!("{}  (default: {origin})", paths.join(", "))));
    }
    rows.extend(writable.then(|| "/tmp and the rest of ~, which are the sandbox's own  (default)".into()));
    rows
}

fn denials(policy: &Policy, layout: &Layout) -> Vec<String> {
    let mut rows = entries(policy, |setting| {
        matches!(setting, Setting::Path(PathList::DenyRead | PathList::DenyWrite, _))
    });
    let built_in = || {
        layout
            .rules
            .0
            .iter()
            .map(|each| &each.rule)
            .filter(|rule| !layout.own_denials.iter().any(|own| own.rule == **rule))
    };
    for (effect, key) in [(Effect::DenyWrite, "denyWrite"), (Effect::DenyRead, "denyRead")] {
        let paths: Vec<_> = built_in()
            .filter(|rule| rule.effect == effect)
            .map(|rule| short(rule.base.as_path(), layout))
            .collect();
        rows.extend((!paths.is_empty()).then(|| format!("{key} {}  (default)", paths.join(", "))));
    }
    rows
}

/// No warning, since the user's file serves many projects. But a misspelt denial shows here.
fn absent_paths(policy: &Policy, layout: &Layout) -> Vec<String> {
    let is_absent = |Entry { setting, base, .. }: &&Entry| {
        matches!(setting, Setting::Path(_, text) if !text.contains(globs::SPECIAL)
            && !globs::absolute(text, base.as_ref().unwrap_or(&layout.workspace), &layout.home).exists())
    };
    policy.entries.iter().filter(is_absent).map(row).collect()
}

fn network(host: &Host, policy: &Policy) -> Vec<String> {
    let mut rows = vec![
        scalar(policy, Setting::Mode(Mode::Enforce)),
        scalar(policy, Setting::AllowNetwork(false)),
        scalar(policy, Setting::AllowBinding(true)),
    ];
    rows.extend(entries(policy, |setting| {
        matches!(setting, Setting::Allow(_) | Setting::Deny(_) | Setting::Path(PathList::Sockets, _))
    }));
    let consents = Consents::of(host);
    for (consent, scope) in consents.given().consents {
        if let Consent::Domain(domain) = consent {
            rows.push(format!("allowedDomains {domain}  (approved {})", scope.phrase()));
        }
    }
    rows
}

fn other(policy: &Policy, layout: &Layout) -> Vec<String> {
    let mut rows = entries(policy, |setting| matches!(setting, Setting::Variable(_)));
    rows.extend(policy.memory().map(|(bytes, origin)| format!("{}  ({origin})", Setting::Memory(bytes))));
    rows.push(match &layout.caches {
        Some(caches) => format!("caches are kept in {}  (default)", short(caches, layout)),
        None => "caches are not kept, because the sandbox could write their place".into(),
    });
    rows
}

fn entries(policy: &Policy, is_wanted: impl Fn(&Setting) -> bool) -> Vec<String> {
    policy.entries.iter().filter(|entry| is_wanted(&entry.setting)).map(row).collect()
}

fn row(entry: &Entry) -> String {
    format!("{}  ({})", entry.setting, entry.origin)
}

fn scalar(policy: &Policy, default: Setting) -> String {
    let set = entries(policy, |setting| discriminant(setting) == discriminant(&default)).pop();
    set.unwrap_or_else(|| format!("{default}  (default)"))
}

pub fn briefing(policy: &Policy) -> Briefing {
    let rules = Rules::of(policy);
    let listed: Vec<_> = rules.allowed.iter().take(MAX_DOMAINS).map(ToString::to_string).collect();
    let reach = match () {
        () if rules.allows_all || rules.is_shadow => {
            "Public domains are open, unless the policy denies them.".into()
        }
        () if listed.is_empty() => "Each new domain needs the user's approval.".into(),
        () => format!("Domains other than {} need the user's approval.", listed.join(", ")),
    };
    Briefing {
        files: "The sandbox keeps .git/config, .git/hooks and .pi/ read-only and .git in place, because the host runs what \
                they name; so `git config`, `git remote add` and setting an upstream fail. System folders and toolchains \
                are read-only too, and the user's policy may deny more. Do not work around this: the user can make the \
                change on the host, or grant a path outside the project with `/sbx allow`. What you write outside the \
                shared folders, also beside the project, is temporary and never reaches the user."
            .into(),
        network: format!(
            "The only network is the HTTP proxy in the usual variables: there is no DNS or SSH. {reach} localhost is the \
             sandbox's own, and the user can open a port of it with `/sbx forward PORT`; the host's is {HOST_ALIAS}."
        ),
    }
}
