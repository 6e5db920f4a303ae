//! `revoke`.

use std::path::Path;

use clap::Args;
use pi_sbx_base::Problem;
use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_base::text::printable;
use pi_sbx_policy::agents::AGENTS_FILE;
use pi_sbx_policy::domain::Pattern;
use pi_sbx_policy::network::{Rules, Verdict};
use pi_sbx_policy::{Approval, ApprovalScope};

use super::scene::{Outcome, Scene};
use super::subject::Subject;

#[derive(Args)]
pub struct Arguments {
    /// What was allowed, tool:NAME, or a project's file that was approved [default: list the approvals]
    subject: Option<String>,
}

pub fn usage(scene: &Scene) -> String {
    format!("`{}` lists your approvals. Name one as you allowed it.", scene.command("revoke"))
}

pub async fn run(scene: &Scene, Arguments { subject }: Arguments) -> Result<Outcome, Problem> {
    let (context, usage) = (scene.context(), usage(scene));
    let Some(text) = subject.filter(|text| !text.is_empty()) else {
        let all = context.policies.approvals.all();
        return Ok(if all.is_empty() {
            "You have approved nothing that counts here.".into()
        } else {
            rows("Your approvals:", &all, |approval| context.policies.describe(approval))
        }
        .into());
    };
    if let Some(tool) = text.strip_prefix("tool:") {
        let revoked = context.policies.approvals.revoke(|approval| approval.tool() == Some(tool))?;
        if revoked.is_empty() {
            return Err(Problem::new(format!("You have no approval of {text}."), usage));
        }
        return Ok(rows("Revoked:", &revoked, Approval::to_string).into());
    }
    let subject = Subject::parse(&text, &context.project, &usage)?;
    let mut revoked = context.policies.approvals.revoke(|approval| concerns(approval, &subject))?;
    if let Subject::Path(path) = &subject {
        revoked.extend(context.policies.revoke_file(path)?);
    }
    let describe = |approval: &Approval| match approval {
        Approval::Policy(_) | Approval::Agents(_) => format!("the policy file {text}"),
        other => other.to_string(),
    };
    let mut lines = Vec::from_iter((!revoked.is_empty()).then(|| rows("Revoked:", &revoked, describe)));
    // The approvals are gone by now, so a failure must not keep the sandbox from restarting without them.
    if let Err(problem) = scene.review_host_ports(None).await {
        context.frontend.warn(problem.to_string());
    }
    let mut restart = false;
    match (&subject, scene.domain_policy()) {
        (Subject::Domain(pattern), Some((policy, id))) => match policy.revoke(&id.name, pattern).await {
            Ok(()) => lines.push(format!("Sandbox {id} no longer has a rule of its own for {pattern}.")),
            Err(problem) if revoked.is_empty() => return Err(problem),
            Err(problem) => lines.push(problem.to_string()),
        },
        (Subject::Path(path), _) if path.ends_with(AGENTS_FILE) => {}
        (Subject::Path(_) | Subject::SshAgent, _) if !revoked.is_empty() => {
            let effect = scene.change_of_mounts();
            lines.extend((!effect.text.is_empty()).then(|| effect.text.trim_start().into()));
            restart = effect.restart;
        }
        _ => {}
    }
    let remains = still_allowed(scene, &subject)
        .then(|| format!("Another entry allows it: `{}` shows which.", scene.command("policy")));
    if lines.is_empty() {
        return Err(Problem::new(format!("You have no approval of {text}."), remains.unwrap_or(usage)));
    }
    Ok(Outcome {
        text: lines.into_iter().chain(remains).collect::<Vec<_>>().join("\n"),
        restart,
        ..Outcome::default()
    })
}

fn concerns(approval: &Approval, subject: &Subject) -> bool {
    match (approval, subject) {
        (Approval::Domain(own), Subject::Domain(pattern) | Subject::HostPort(_, pattern)) => {
            // A yes to a question is stored with its port.
            own.parse::<Pattern>().is_ok_and(|own| {
                own == *pattern
                    || own.without_port() == *pattern
                    || own.loopback_port().is_some_and(|port| pattern.names_loopback(port))
            })
        }
        (Approval::HostPort(own), Subject::Domain(pattern) | Subject::HostPort(_, pattern)) => {
            pattern.names_loopback(own.get())
        }
        (Approval::RemotePort { port, .. }, Subject::Domain(pattern) | Subject::HostPort(_, pattern)) => {
            pattern.names_loopback(*port)
        }
        (Approval::Read(own) | Approval::Write(own) | Approval::Symlinks(own), Subject::Path(path)) => {
            Path::new(own) == path || ResolvedPath::new(own.as_ref()).real == ResolvedPath::new(path).real
        }
        (Approval::SshAgent, Subject::SshAgent) => true,
        _ => false,
    }
}

/// Whether the policy's files, or a wider approval, give the built-in sandbox the same.
fn still_allowed(scene: &Scene, subject: &Subject) -> bool {
    let policies = &scene.context().policies;
    let Ok(policy) = policies.load() else { return false };
    match subject {
        Subject::Domain(pattern) => {
            let rules = Rules::of(&policy).with_approved(&policies.approvals);
            scene.other_sandbox().is_none()
                && pattern.example().is_some_and(|target| rules.judge(&target) == Verdict::Allowed)
        }
        Subject::HostPort(port, _) => policy.host_ports().contains_key(&port.get()),
        Subject::Path(path) => policy
            .approved_paths
            .iter()
            .any(|approved| ResolvedPath::new(path).real.starts_with(&approved.path)),
        Subject::SshAgent => policy.ssh_agent().is_some(),
    }
}

fn rows(
    title: &str,
    approvals: &[(Approval, ApprovalScope)],
    describe: impl Fn(&Approval) -> String,
) -> String {
    let row = |(approval, scope): &(Approval, ApprovalScope)| {
        format!("\n  {}  ({})", printable(&describe(approval)), scope.phrase())
    };
    title.to_owned() + &approvals.iter().map(row).collect::<String>()
}
