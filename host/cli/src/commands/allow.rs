//! `/sbx allow`.

use clap::Parser;
use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_base::text::printable;
use pi_sbx_base::{Answer, Problem};
use pi_sbx_kinds::Context;
use pi_sbx_policy::domain::Pattern;
use pi_sbx_policy::network::{Rules, Verdict};
use pi_sbx_policy::plan::{defaults, globs};
use pi_sbx_policy::{Approval, ApprovalScope, PathRefusal};

use super::parse::parse_with_operand;

const USAGE: &str = "Use `/sbx allow [--session | --project | --always] DOMAIN`, or the same with `[--write] PATH`. \
                     A path starts with /, ~ or a dot.";
const OPTIONS: [(&str, Option<ApprovalScope>); 4] = [
    ("No", None),
    ("For this session", Some(ApprovalScope::Session)),
    ("For this project", Some(ApprovalScope::Project)),
    ("Always", Some(ApprovalScope::Always)),
];
const RESTART: &str = " This restarts the sandbox's worker: running commands end, and its /tmp is emptied.";

#[derive(Parser)]
#[command(disable_help_flag = true, args_override_self = true)]
struct Arguments {
    #[arg(long, group = "scope")]
    session: bool,
    #[arg(long, group = "scope")]
    project: bool,
    #[arg(long, group = "scope")]
    always: bool,
    #[arg(long)]
    write: bool,
    #[arg(default_value = "")]
    subject: String,
}

impl Arguments {
    fn scope(&self) -> Option<ApprovalScope> {
        let flags = [
            (self.session, ApprovalScope::Session),
            (self.project, ApprovalScope::Project),
            (self.always, ApprovalScope::Always),
        ];
        flags.into_iter().find_map(|(is_set, scope)| is_set.then_some(scope))
    }
}

/// Returns what to tell the user, and whether the sandbox must restart. `is_enforced` says that the
/// selected sandbox enforces the policy.
pub async fn run(context: &Context, line: &str, is_enforced: bool) -> Result<(String, bool), Problem> {
    let arguments: Arguments = parse_with_operand(line, USAGE)?;
    let subject = arguments.subject.as_str();
    let is_path = subject.starts_with(['/', '~', '.']);
    if subject.is_empty() || subject.starts_with('-') {
        return Err(Problem::new("That names nothing to allow.", USAGE));
    }
    if arguments.write && !is_path {
        return Err(Problem::new("`--write` needs a path.", USAGE));
    }
    let (approvals, action) =
        if is_path { path(context, subject, arguments.write).await? } else { domain(context, subject)? };
    let restart = is_path && is_enforced;
    let warning = if restart { RESTART } else { "" };
    let scope = match arguments.scope() {
        Some(scope) => scope,
        None => match context
            .frontend
            .choose(format!("Let the built-in sandbox {action}?{warning}"), &OPTIONS)
            .await
        {
            Answer::Picked(Some(scope)) => scope,
            Answer::Picked(None) | Answer::Dismissed => return Ok(("Nothing was allowed.".into(), false)),
            Answer::CannotAsk => return Err(Problem::new("This Pi has no way to ask for how long.", USAGE)),
        },
    };
    approvals.into_iter().try_for_each(|approval| context.policies.approvals.add(approval, scope))?;
    Ok((format!("Allowed {}: the built-in sandbox may {action}.{warning}", scope.phrase()), restart))
}

/// The approval for a domain, and what it lets the sandbox do.
fn domain(context: &Context, text: &str) -> Result<(Vec<Approval>, String), Problem> {
    if !text.contains(':') && context.project.cwd.join(text).exists() {
        return Err(Problem::new(
            format!("\"{text}\" could be a domain or a path."),
            format!("Write ./{text} for the path, or add the domain's port."),
        ));
    }
    let pattern: Pattern =
        text.parse().map_err(|why| Problem::new(format!("\"{text}\" is not a domain: {why}."), USAGE))?;
    let rules = Rules::of(&context.policies.load()?);
    if let Some(Verdict::Denied { reason }) = pattern.example().map(|target| rules.judge(&target)) {
        return Err(Problem::new(format!("{pattern} stays refused: {reason}."), "Remove that entry first."));
    }
    Ok((vec![Approval::Domain(pattern.to_string())], format!("reach {pattern}")))
}

/// The approvals for a path, and what it lets the sandbox do.
async fn path(context: &Context, text: &str, writable: bool) -> Result<(Vec<Approval>, String), Problem> {
    let given = globs::absolute(text, &context.project.workspace, &context.project.home);
    let resolved = ResolvedPath::new(&given);
    let Some(real) = resolved.real.to_str().filter(|_| resolved.exists()) else {
        return Err(Problem::new(
            format!("{} does not exist.", given.display()),
            "Create it first. Globs belong in sandbox.json.",
        ));
    };
    let is_credential = |text: &&str| {
        let secret = globs::absolute(text, &context.project.workspace, &context.project.home);
        resolved.real.starts_with(ResolvedPath::new(&secret).real)
    };
    let caution =
        if defaults::CREDENTIALS.iter().any(is_credential) { ", which holds credentials" } else { "" };
    let shown = printable(real) + caution;
    // The real path is what is approved, so that a symlink that changes later allows nothing else.
    let name =
        given.to_str().filter(|_| !resolved.symlinks.is_empty()).map(|name| Approval::Symlinks(name.into()));
    let with_name = |approval| [approval].into_iter().chain(name).collect();
    match context.policies.try_path(&given, writable, &context.frontend.command("allow")).await? {
        Ok(()) if writable => {
            Ok((with_name(Approval::Write(real.into())), format!("read and write {shown}")))
        }
        Ok(()) => Ok((with_name(Approval::Read(real.into())), format!("read {shown}"))),
        Err(PathRefusal::LeftOut(warning)) => {
            Err(Problem::new(warning.explain(&*context.frontend), "`/sbx policy` shows the rules."))
        }
        Err(PathRefusal::Denied { reason }) => Err(Problem::new(
            format!("{real} cannot be allowed: {reason}."),
            match writable {
                true => {
                    "Make the change on the host, for example with `!YOLO COMMAND`. `/sbx policy` shows the rules."
                }
                false => "Name another path. `/sbx policy` shows the rules.",
            },
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_stand_at_either_end_and_a_path_stays_as_it_was_typed() {
        for (line, subject, write, scope) in [
            ("a.test", "a.test", false, None),
            ("--always --always  a.test", "a.test", false, Some(ApprovalScope::Always)),
            (
                "--write ~/Bob's  files -x/a\\b --project --write",
                "~/Bob's  files -x/a\\b",
                true,
                Some(ApprovalScope::Project),
            ),
            ("--session \"/a --write\"", "/a --write", false, Some(ApprovalScope::Session)),
            ("--session /a --old", "/a --old", false, Some(ApprovalScope::Session)),
            ("/a -- --write", "/a --", true, None),
            ("--write", "", true, None),
        ] {
            let arguments: Arguments = parse_with_operand(line, USAGE).unwrap();
            assert_eq!(
                (arguments.subject.as_str(), arguments.write, arguments.scope()),
                (subject, write, scope)
            );
        }
        let problem = parse_with_operand::<Arguments>("--forever /a", USAGE).err().unwrap();
        assert_eq!(problem.cause(), "That is not valid: unexpected argument '--forever /a' found.");
    }
}
