//! What an unattended Pi says at its end of the network and the secrets.

use pi_sbx_base::text::listed;
use pi_sbx_policy::audit::{Audit, Decision, Topic};

const MAX_NAMED: usize = 5;

/// One sentence for each topic that has a record, each after a space.
pub fn of(audit: &Audit) -> String {
    audit.flush();
    let mut text = String::new();
    for (topic, tally) in audit.tallies() {
        let targets: Vec<_> = tally.keys().flatten().map(ToString::to_string).collect();
        let heading = match topic {
            _ if targets.is_empty() => continue,
            Topic::Network { decision: Decision::Reached } => "Reached".into(),
            Topic::Network { decision: Decision::Refused } => "Refused".into(),
            Topic::Network { decision: Decision::Unreachable } => "Could not reach".into(),
            Topic::Secret { name } => format!("Used {name} for"),
        };
        let past_limit = if tally.contains_key(&None) { ", at least" } else { "" };
        text += &format!(" {heading} {}{past_limit}.", listed(&targets, MAX_NAMED));
    }
    text
}
