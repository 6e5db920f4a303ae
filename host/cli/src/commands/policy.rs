//! `policy`: the rules in force, each with its origin.

use std::mem::discriminant;

use pi_sbx_base::Problem;
use pi_sbx_base::text::{listed, printable};
use pi_sbx_kinds::{Context, EnforcedPolicy};
use pi_sbx_policy::plan::{GrantSource, Settings, globs};
use pi_sbx_policy::{AccessPlan, Entry, Mode, Policy, Setting};
use pi_sbx_protocol::path_rules::Effect;

use super::scene::Scene;

const MAX_NAMED_ALIASES: usize = 5;
const MAX_NAMED_DEFAULTS: usize = 60;
const LATER_MATCHES: &str = "A command can use a file that starts to match a deny rule while it runs. The file is \
                             protected before the next call, and reported.";
const IN_PACKAGES: &str = "In node_modules and site-packages, a denyWrite that starts with **/ holds only for the file \
                           tools, so that installers work.";

pub fn in_force(
    context: &Context,
    EnforcedPolicy { policy, plan, waived, lost_writes }: EnforcedPolicy,
) -> String {
    let now = context.policies.load();
    let is_current = now.as_ref().is_ok_and(|now| fixed_settings(now).eq(fixed_settings(policy)));
    let title = match is_current {
        true => "The built-in sandbox's policy.",
        false => "The built-in sandbox's policy. Its files have changed since; `/sbx on` applies them.",
    };
    let page = Page { context, policy, plan, now: &now.unwrap_or_default() };
    let requests = waived.iter().map(|(target, reason)| format!("{target}: {reason}"));
    let writes = lost_writes
        .iter()
        .map(|path| format!("{}: written outside the project, and not kept", plan.short(path)));
    page.render(title, requests.chain(writes).collect())
}

/// All but the host's ports, which an approval changes while the sandbox runs.
fn fixed_settings(policy: &Policy) -> impl Iterator<Item = &Setting> {
    policy
        .entries
        .iter()
        .map(|entry| &entry.setting)
        .filter(|setting| !matches!(setting, Setting::HostPort(_)))
}

/// For when no sandbox that enforces the policy is running.
pub async fn run(scene: &Scene) -> Result<String, Problem> {
    let policies = &scene.context().policies;
    let mut own = match (scene.domain_policy(), scene.lack_of_domain_policy()) {
        (Some((policy, id)), _) => match policy.describe(&id.name).await {
            Ok(rules) => format!("The network rules that {} has for sandbox {id}:\n{rules}", id.kind),
            Err(problem) => problem.to_string(),
        },
        (None, Some(lack)) => lack,
        (None, None) => return preview(scene).await,
    };
    if policies.may_have_host_ports() {
        for (port, origin) in policies.load()?.host_ports() {
            own += &format!("\nhostPorts {port}  ({})", printable(origin));
        }
    }
    match policies.is_in_use() && scene.require_built_in().is_ok() {
        true => {
            Ok(format!("{own}\n\n{}", preview(scene).await.unwrap_or_else(|problem| problem.to_string())))
        }
        false => Ok(own),
    }
}

async fn preview(scene: &Scene) -> Result<String, Problem> {
    let (context, select) = (scene.context(), scene.command(scene.require_built_in()?));
    let policy = &context.policies.load()?;
    let plan = &context.policies.plan(policy).await?;
    let title = match scene.is_built_in_selected() {
        true => "The built-in sandbox's policy.".into(),
        false => format!("The built-in sandbox is not in use. With `{select}`, this would be its policy."),
    };
    Ok(Page { context, policy, plan, now: policy }.render(&title, Vec::new()))
}

struct Page<'a> {
    context: &'a Context,
    policy: &'a Policy,
    plan: &'a AccessPlan,
    /// The policy as it stands now, which decides the host's ports.
    now: &'a Policy,
}

impl Page<'_> {
    fn render(&self, title: &str, waived: Vec<String>) -> String {
        let mut lines = vec![title.to_owned()];
        for (heading, rows) in [
            ("Writable", self.grants(true)),
            ("Denied", self.denials()),
            ("Network", self.network()),
            ("Secrets", self.rows(|setting| matches!(setting, Setting::Secret(_)))),
            ("Readable", self.grants(false)),
            ("Your settings", self.settings()),
            ("Left out of your settings", self.settings_left_out()),
            (
                "Checkpoints and copies",
                self.rows(|setting| setting.is_of_history() || matches!(setting, Setting::ApplyPath(_))),
            ),
            ("Other", self.other()),
            ("Reported by shadow mode", waived),
            ("No such path now", self.absent_paths()),
            ("Not in force", self.plan.all_warnings(self.policy, &*self.context.frontend)),
        ] {
            if !rows.is_empty() {
                lines.push(format!("{heading}:"));
                lines.extend(rows.iter().map(|row| format!("  {}", printable(row))));
            }
        }
        let denials = &self.plan.user_denials;
        lines.extend((!denials.is_empty()).then(|| LATER_MATCHES.into()));
        let spares_packages =
            denials.iter().any(|each| each.rule.effect == Effect::DenyWrite && each.is_for_any_depth());
        lines.extend(spares_packages.then(|| IN_PACKAGES.into()));
        lines.join("\n")
    }

    fn grants(&self, writable: bool) -> Vec<String> {
        let grants = self.plan.grants.iter().filter(|grant| grant.writable == writable);
        let (mut defaults, chosen): (Vec<_>, Vec<_>) = grants.partition(|grant| grant.is_default());
        let mut rows: Vec<_> = chosen
            .iter()
            .map(|grant| format!("{}  ({})", self.plan.short(&grant.path), grant.origin))
            .collect();
        defaults.sort_by_key(|grant| &grant.path);
        defaults.dedup_by(|inner, outer| inner.path.starts_with(&outer.path));
        for (source, origin) in [
            (GrantSource::Toolchain, "toolchains"),
            (GrantSource::Setting, "named by your settings"),
            (GrantSource::System, "the system"),
        ] {
            let paths: Vec<_> = defaults
                .iter()
                .filter(|grant| grant.source == source)
                .map(|grant| self.plan.short(&grant.path))
                .collect();
            rows.extend((!paths.is_empty()).then(|| format!("{}  (default: {origin})", paths.join(", "))));
        }
        rows.extend(
            writable.then(|| "/tmp and the rest of ~, which are the sandbox's own  (default)".into()),
        );
        rows
    }

    fn denials(&self) -> Vec<String> {
        let mut rows = self.rows(|setting| matches!(setting, Setting::DenyRead(_) | Setting::DenyWrite(_)));
        let all = self.plan.rules.0.iter().map(|each| &each.rule);
        let built_in = all.filter(|rule| !self.plan.user_denials.iter().any(|own| own.rule == **rule));
        for (effect, key) in [(Effect::DenyWrite, "denyWrite"), (Effect::DenyRead, "denyRead")] {
            let rules = built_in.clone().filter(|rule| rule.effect == effect);
            let paths: Vec<_> = rules.map(|rule| self.plan.short(rule.base.as_path())).collect();
            rows.extend(
                (!paths.is_empty())
                    .then(|| format!("{key} {}  (default)", listed(&paths, MAX_NAMED_DEFAULTS))),
            );
        }
        rows.push(
            "denyRead ~/.ssh, ~/.aws and other credentials, unless that very path is allowed  (default)"
                .into(),
        );
        rows
    }

    fn network(&self) -> Vec<String> {
        let defaults =
            [Setting::Mode(Mode::Enforce), Setting::AllowNetwork(false), Setting::AllowBinding(true)];
        let mut rows = Vec::from(defaults.map(|default| self.last_row_or(default)));
        rows.extend(self.rows(|setting| {
            matches!(setting, Setting::AllowDomain(_) | Setting::DenyDomain(_) | Setting::AllowSocket(_))
        }));
        for (domain, scope) in self.context.policies.approvals.domains() {
            rows.push(format!("allowedDomains {domain}  (approved {})", scope.phrase()));
        }
        rows.extend(
            self.now.host_ports().iter().map(|(port, origin)| format!("hostPorts {port}  ({origin})")),
        );
        rows.extend(self.rows(|setting| matches!(setting, Setting::AllowSshAgent(_))).pop());
        rows
    }

    fn settings(&self) -> Vec<String> {
        let reports = self.plan.settings.reports.iter();
        reports.filter_map(|report| keys_row(&report.source, &report.kept)).collect()
    }

    fn settings_left_out(&self) -> Vec<String> {
        let Settings { reports, losses, .. } = &self.plan.settings;
        let rows = reports.iter().filter_map(|report| keys_row(&report.source, &report.left_out));
        rows.chain(losses.iter().map(|loss| format!("{}: {}", loss.source, loss.text))).collect()
    }

    fn other(&self) -> Vec<String> {
        let mut rows =
            self.rows(|setting| matches!(setting, Setting::PassVariable(_) | Setting::SetVariable(_)));
        rows.extend(self.rows(|setting| matches!(setting, Setting::MemoryLimit(_))).pop());
        rows.push(match &self.plan.caches {
            Some(caches) => format!("caches are kept in {}  (default)", self.plan.short(caches)),
            None => "caches are not kept, because the sandbox could write their place".into(),
        });
        rows
    }

    /// The entries whose path does not exist. That is no warning, since the user's file serves many
    /// projects, but a misspelt denial shows here.
    fn absent_paths(&self) -> Vec<String> {
        let is_absent = |entry: &&Entry| {
            let literal = entry.setting.path().filter(|text| !text.contains(globs::SPECIAL));
            literal.is_some_and(|text| {
                !globs::absolute(text, entry.base_or(&self.plan.workspace), &self.plan.home).exists()
            })
        };
        self.policy.entries.iter().filter(is_absent).map(row).collect()
    }

    fn rows(&self, is_wanted: impl Fn(&Setting) -> bool) -> Vec<String> {
        self.policy.entries.iter().filter(|entry| is_wanted(&entry.setting)).map(row).collect()
    }

    fn last_row_or(&self, default: Setting) -> String {
        let last = self.rows(|setting| discriminant(setting) == discriminant(&default)).pop();
        last.unwrap_or_else(|| format!("{default}  (default)"))
    }
}

/// Aliases are counted, since people have hundreds.
fn keys_row(source: &str, keys: &[String]) -> Option<String> {
    let (aliases, mut names): (Vec<_>, Vec<_>) =
        keys.iter().cloned().partition(|key| key.starts_with("alias."));
    match aliases.len() {
        0..=MAX_NAMED_ALIASES => names.extend(aliases),
        count => names.push(format!("{count} aliases")),
    }
    (!names.is_empty()).then(|| format!("{source}: {}", names.join(", ")))
}

fn row(entry: &Entry) -> String {
    format!("{}  ({})", entry.setting, entry.origin)
}
