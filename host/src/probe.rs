//! Calls that the controller makes for itself, to check a sandbox.

use std::time::Duration;

use pi_sbx_protocol::{Answer, BashOutput, Client, Reply, Request, SandboxPath, Tool};
use tokio::time::timeout;

use crate::problem::Problem;

const CALL_TIME: Duration = Duration::from_secs(90);

/// Returns the exit code and the output.
pub async fn shell(client: &Client, folder: &SandboxPath, command: &str) -> Result<(i32, String), Problem> {
    let tool = Tool::Bash { timeout: None, variables: Vec::new(), output: BashOutput::Tail };
    match call(client, tool, folder, command).await? {
        Answer { reply: Reply::Ran { exit_code, text_bytes, .. }, body } => {
            Ok((exit_code, String::from_utf8_lossy(&body[text_bytes as usize..]).into_owned()))
        }
        _ => unreachable!("the client lets no other reply to bash through"),
    }
}

pub async fn call(client: &Client, tool: Tool, path: &SandboxPath, body: &str) -> Result<Answer, Problem> {
    let failed = |said: &str| {
        Problem::new("A call failed.", "Run `pi-sbx-worker self-check` in the sandbox.").quoting(said)
    };
    let request =
        Request { tool, path: path.clone(), given_path: path.to_string(), body_bytes: body.len() as u32 };
    let call = client.call(request).map_err(|refusal| failed(&refusal.to_string()))?;
    match timeout(CALL_TIME, call.finish(body.as_bytes())).await {
        Ok(Some(Answer { reply: Reply::Failed { message }, .. })) => Err(failed(&message)),
        Ok(Some(answer)) => Ok(answer),
        Ok(None) | Err(_) => Err(failed("it got no answer")),
    }
}
