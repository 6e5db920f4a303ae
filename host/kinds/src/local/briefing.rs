//! What the model is told of the built-in sandbox's rules.

use pi_sbx_base::Frontend;
use pi_sbx_policy::domain::HOST_ALIAS;
use pi_sbx_policy::network::Rules;
use pi_sbx_policy::{AccessPlan, Policy, Secret};
use pi_sbx_proxy::Secrets;

use crate::running::Briefing;

const MAX_DOMAINS: usize = 30;

pub fn briefing(
    policy: &Policy,
    plan: &AccessPlan,
    secrets: Option<&Secrets>,
    frontend: &dyn Frontend,
) -> Briefing {
    let rules = Rules::of(policy);
    let listed: Vec<_> = rules.allowed.iter().take(MAX_DOMAINS).map(ToString::to_string).collect();
    let reach = if rules.allows_all || rules.is_shadow {
        "Public domains are open, unless the policy denies them.".into()
    } else if listed.is_empty() {
        "Each new domain needs the user's approval.".into()
    } else {
        format!("Domains other than {} need the user's approval.", listed.join(", "))
    };
    let (allow, forward) = (frontend.command("allow"), frontend.command("forward PORT"));
    let lacks = if plan.ssh_agent.is_some() {
        "DNS, and ssh goes through it with the user's agent"
    } else {
        "DNS or SSH"
    };
    let secrets: Vec<_> = secrets.into_iter().flat_map(Secrets::iter).map(describe).collect();
    let secrets = match secrets.is_empty() {
        true => String::new(),
        false => format!(
            " These variables hold placeholders, which work as the real secret in a request's headers and for git over \
             HTTPS, and nowhere else: {}.",
            secrets.join(", ")
        ),
    };
    let read_only = match plan.copy {
        Some(_) => "System folders and toolchains are read-only",
        None => {
            "The sandbox keeps .git/hooks and .pi/ read-only and .git in place, because the host runs what they name. \
             Of git's config, only remotes, upstreams and a few plain keys reach the host. System folders and toolchains \
             are read-only too"
        }
    };
    Briefing {
        files: format!(
            "{read_only}, and the user's policy may deny more. Do not work around this: the user can make the \
             change on the host, or grant a path outside the project with `{allow}`. What you write outside the \
             shared folders, also beside the project, is temporary and never reaches the user."
        ),
        network: format!(
            "The only network is the HTTP proxy in the usual variables: there is no {lacks}. {reach} localhost is the \
             sandbox's own, and the user can open a port of it with `{forward}`; the host's is {HOST_ALIAS}.{secrets}"
        ),
    }
}

fn describe(secret: &Secret) -> String {
    let domains: Vec<_> = secret.domains.iter().map(ToString::to_string).collect();
    format!("${} (for {})", secret.name, domains.join(", "))
}
