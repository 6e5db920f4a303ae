//! `allow`.

use std::num::NonZeroU16;
use std::path::Path;

use clap::Args;
use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_base::text::printable;
use pi_sbx_base::{Answer, Problem};
use pi_sbx_kinds::Context;
use pi_sbx_policy::agents::AGENTS_FILE;
use pi_sbx_policy::domain::{HOST_ALIAS, Pattern};
use pi_sbx_policy::network::{Rules, Verdict};
use pi_sbx_policy::plan::{defaults, globs};
use pi_sbx_policy::{
    Approval, ApprovalScope, INCLUDE_FILE, MAX_HOST_PORTS, PROJECT_FILE, PathRefusal, Policy, Unapproved,
};

use super::scene::{Outcome, Scene};
use super::subject::Subject;

const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

#[derive(Args)]
pub struct Arguments {
    #[arg(long, group = "scope", hide = true)]
    session: bool,
    /// Keep it for this project
    #[arg(long, group = "scope")]
    project: bool,
    /// Keep it for every project
    #[arg(long, group = "scope")]
    always: bool,
    /// Let the sandbox write the path too
    #[arg(long)]
    write: bool,
    /// A domain, localhost:PORT, ssh-agent, or a path that starts with /, ~ or a dot
    #[arg(default_value = "", hide_default_value = true)]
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

/// What a yes would store, in the words of the question.
struct Request {
    approvals: Vec<Approval>,
    who: &'static str,
    action: String,
    /// It follows the question and the answer.
    effect: Outcome,
}

pub fn usage(scene: &Scene) -> String {
    let scopes =
        if scene.is_in_session() { "--session | --project | --always" } else { "--project | --always" };
    format!(
        "Use `{}`, or the same with `localhost:PORT`, `ssh-agent` or `[--write] PATH`. A path starts with /, ~ or a dot.",
        scene.command(&format!("allow [{scopes}] DOMAIN"))
    )
}

pub async fn run(scene: &Scene, arguments: Arguments) -> Result<Outcome, Problem> {
    let (context, text, usage) = (scene.context(), arguments.subject.as_str(), usage(scene));
    if text.is_empty() || text.starts_with('-') {
        return Err(Problem::new("That names nothing to allow.", usage));
    }
    if arguments.session && !scene.is_in_session() {
        return Err(Problem::new("The command line has no session in which to keep that.", usage));
    }
    if arguments.write && !text.starts_with(['/', '~', '.']) {
        return Err(Problem::new("`--write` needs a path.", usage));
    }
    let built_in = |approvals, action, effect| {
        scene.require_built_in().map(|_| Request { approvals, who: "the built-in sandbox", action, effect })
    };
    let request = match Subject::parse(text, &context.project, &usage)? {
        Subject::Domain(_) if !text.contains(':') && context.project.cwd.join(text).exists() => {
            return Err(Problem::new(
                format!("\"{text}\" could be a domain or a path."),
                format!("Write ./{text} for the path, or add the domain's port."),
            ));
        }
        Subject::Domain(pattern) => {
            if let Some((policy, id)) = scene.domain_policy() {
                if arguments.session {
                    return Err(Problem::new(
                        format!("{} keeps a rule until it is revoked.", id.kind),
                        "Leave out `--session`.",
                    ));
                }
                policy.allow(&id.name, &pattern).await?;
                let revoke = scene.command(&format!("revoke {pattern}"));
                return Ok(format!(
                    "Allowed for sandbox {id} only: it may reach {pattern}. `{revoke}` ends that."
                )
                .into());
            }
            let lack = scene.lack_of_domain_policy();
            if let Some(lack) = lack.as_ref().filter(|_| arguments.scope().is_none()) {
                return Err(Problem::new(
                    lack,
                    "With `--project` or `--always`, the approval is kept for the built-in sandbox.",
                ));
            }
            let mut effect = lack.map(|lack| format!(" {lack}")).unwrap_or_default();
            if pattern.is_whole_loopback() {
                effect += &format!(
                    "\nThat is every port of this computer, through the proxy, as {HOST_ALIAS}. Add :PORT to put just \
                     one on the sandbox's localhost."
                );
            }
            let approval = domain(&context.policies.load()?, &pattern)?;
            built_in(vec![approval], format!("reach {pattern}"), effect.into())?
        }
        Subject::HostPort(port, pattern) => host_port(scene, port, &pattern)?,
        Subject::SshAgent => {
            let action = "use your SSH agent, and so log in and sign with each key in it".into();
            built_in(vec![Approval::SshAgent], action, scene.change_of_mounts())?
        }
        Subject::Path(given) => {
            if let Some(file) = context.policies.unapproved(&given)?.filter(|_| !arguments.write) {
                return policy_file(scene, file, arguments.scope()).await;
            }
            // The sandbox reads it anyway, so it was meant as a policy.
            if !arguments.write
                && [PROJECT_FILE, INCLUDE_FILE, AGENTS_FILE].iter().any(|name| given.ends_with(name))
                && given.starts_with(&context.project.workspace)
            {
                if !given.exists() {
                    return Err(Problem::new(
                        format!("There is no file {}.", given.display()),
                        "Give its path from the working directory.",
                    ));
                }
                return Err(Problem::new(
                    format!("{text} has nothing to approve here."),
                    format!(
                        "It is approved already, widens nothing, or counts only in its own folder. There, `{}` shows which.",
                        scene.command("policy")
                    ),
                ));
            }
            scene.require_built_in()?;
            let (approvals, action) = path(context, &given, arguments.write).await?;
            built_in(approvals, action, scene.change_of_mounts())?
        }
    };
    store(scene, request, arguments.scope()).await
}

async fn store(
    scene: &Scene,
    Request { approvals, who, action, effect }: Request,
    scope: Option<ApprovalScope>,
) -> Result<Outcome, Problem> {
    let context = scene.context();
    let mut options = Vec::from(ApprovalScope::OPTIONS);
    options.retain(|(_, scope)| scene.is_in_session() || *scope != Some(ApprovalScope::Session));
    let scope = match scope {
        Some(scope) => scope,
        None => {
            match context.frontend.choose(format!("Let {who} {action}?{}", effect.text), &options).await {
                Answer::Picked(Some(scope)) => scope,
                Answer::Picked(None) | Answer::Dismissed => {
                    return Ok(String::from("Nothing was allowed.").into());
                }
                Answer::CannotAsk => {
                    let asker = if scene.is_in_session() {
                        "This Pi has no way"
                    } else {
                        "There is no terminal on which"
                    };
                    return Err(Problem::new(format!("{asker} to ask for how long."), usage(scene)));
                }
            }
        }
    };
    let port = approvals
        .iter()
        .find_map(|approval| if let Approval::HostPort(port) = approval { Some(port.get()) } else { None });
    approvals.into_iter().try_for_each(|approval| context.policies.approvals.add(approval, scope))?;
    if port.is_some() {
        scene.review_host_ports(port).await?;
    }
    Ok(Outcome { text: format!("Allowed {}: {who} may {action}.{}", scope.phrase(), effect.text), ..effect })
}

/// Approves the entries of a project's `sandbox.json` that widen access.
async fn policy_file(
    scene: &Scene,
    file: Unapproved,
    scope: Option<ApprovalScope>,
) -> Result<Outcome, Problem> {
    let (context, path) = (scene.context(), file.path.clone());
    let entries = file.listing();
    let title = format!("Approved until {} changes:", printable(&file.name));
    match scope {
        None => context.policies.ask_for_approval(file, &*context.frontend).await?,
        Some(ApprovalScope::Project) => context.policies.approve(file)?,
        Some(_) => {
            return Err(Problem::new("A policy file is approved for its project.", "Use `--project`."));
        }
    }
    if context.policies.unapproved(&path)?.is_some() {
        return Err(Problem::new(
            "Nothing was approved.",
            "To approve it with no question, read it and add `--project`.",
        ));
    }
    scene.review_host_ports(None).await?;
    let effect = if path.ends_with(AGENTS_FILE) { Outcome::default() } else { scene.change_of_mounts() };
    Ok(Outcome {
        text: format!("{title}{entries}\n{}", effect.text.trim_start()).trim_end().into(),
        ..effect
    })
}

fn domain(policy: &Policy, pattern: &Pattern) -> Result<Approval, Problem> {
    let rules = Rules::of(policy);
    if let Some(Verdict::Denied { reason }) = pattern.example().map(|target| rules.judge(&target)) {
        return Err(Problem::new(format!("{pattern} stays refused: {reason}."), "Remove that entry first."));
    }
    Ok(Approval::Domain(pattern.to_string()))
}

fn host_port(scene: &Scene, port: NonZeroU16, pattern: &Pattern) -> Result<Request, Problem> {
    let policy = scene.context().policies.load()?;
    let ports = policy.host_ports();
    if ports.len() >= MAX_HOST_PORTS && !ports.contains_key(&port.get()) {
        let what = format!("The sandbox has {MAX_HOST_PORTS} host ports, which is the limit.");
        return Err(Problem::new(
            what,
            format!("`{}` lists those that you have approved.", scene.command("revoke")),
        ));
    }
    let (through_proxy, action) = (domain(&policy, pattern)?, format!("reach {pattern}"));
    let is_built_in = scene.other_sandbox().is_none() && scene.require_built_in().is_ok();
    if is_built_in && port.get() < FIRST_UNPRIVILEGED_PORT {
        let effect = format!(
            "\nIts localhost can have no port below {FIRST_UNPRIVILEGED_PORT}, so it gets there through its proxy, as {HOST_ALIAS}:{port}."
        );
        return Ok(Request {
            approvals: vec![through_proxy],
            who: "the built-in sandbox",
            action,
            effect: effect.into(),
        });
    }
    Ok(Request {
        approvals: vec![through_proxy, Approval::HostPort(port)],
        who: if is_built_in { "the built-in sandbox" } else { "the sandbox" },
        action,
        effect: format!(
            "\nThis computer's port {port} appears on localhost in each kind of sandbox, for any protocol."
        )
        .into(),
    })
}

/// The approvals for a path, and what it lets the sandbox do.
async fn path(context: &Context, given: &Path, writable: bool) -> Result<(Vec<Approval>, String), Problem> {
    let resolved = ResolvedPath::new(given);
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
    let see_rules = format!("`{}` shows the rules.", context.frontend.command("policy"));
    match context.policies.try_path(given, writable, &context.frontend.command("allow")).await? {
        Ok(()) if writable => {
            Ok((with_name(Approval::Write(real.into())), format!("read and write {shown}")))
        }
        Ok(()) => Ok((with_name(Approval::Read(real.into())), format!("read {shown}"))),
        Err(PathRefusal::LeftOut(warning)) => {
            Err(Problem::new(warning.explain(&*context.frontend), see_rules))
        }
        Err(PathRefusal::Denied { reason }) => Err(Problem::new(
            format!("{real} cannot be allowed: {reason}."),
            match writable {
                true => format!("Make the change on the host, for example with `!YOLO COMMAND`. {see_rules}"),
                false => format!("Name another path. {see_rules}"),
            },
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::parse::parse_with_operand;

    const USAGE: &str = "Use it well.";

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
