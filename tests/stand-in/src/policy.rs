//! `sbx policy`. It answers with what the test has set, and enforces nothing.

use std::io;

use serde_json::json;

use crate::state::{Sandbox, Switches};

pub fn run(arguments: &[&str], switches: &Switches) -> io::Result<String> {
    if let Some(error) = &switches.policy_error {
        return Err(io::Error::other(error.clone()));
    }
    let output = match *arguments {
        ["ls", name] => Sandbox::named(name)
            .map(|_| "SOURCE\tAPPLIES TO\tDECISION\tRESOURCES\nlocal\tall\tallow\t**.npmjs.org".into())?,
        ["log", name, "--json"] => {
            Sandbox::named(name)?;
            json!({ "blocked_hosts": switches.blocked_hosts, "allowed_hosts": switches.allowed_hosts })
                .to_string()
        }
        ["approval", "ls", "--json"] => json!(switches.approval_requests).to_string(),
        ["approval", "respond", _, "--option", "allow" | "dismiss"] => String::new(),
        ["allow", "network", "--sandbox", name, _]
        | ["rm", "network", "--sandbox", name, "--resource", _, "--force"] => {
            Sandbox::named(name).map(|_| String::new())?
        }
        _ => return Err(io::Error::other(format!("unknown command {:?}", arguments.join(" ")))),
    };
    Ok(switches.policy_text.clone().unwrap_or(output))
}
