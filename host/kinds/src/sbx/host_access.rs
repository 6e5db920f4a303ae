//! What sbx itself lets a sandbox use of the host, whatever pi-sbx does.

use crate::kind::HostAccess;

pub fn all() -> [HostAccess; 3] {
    let ssh_agent = HostAccess {
        name: "ssh agent",
        variable: Some("SSH_AUTH_SOCK"),
        what: "sbx forwards your SSH agent, so a command can sign and log in with your keys.",
        fix: "To stop that, run `sbx settings set ssh.agentForwardingEnabled false` and restart sbx's \
              daemon."
            .into(),
    };
    let secrets = HostAccess {
        name: "secrets",
        variable: None,
        what: "sbx injects the secrets that you stored with it into the sandbox's requests, so a command \
               can use them.",
        fix: "`sbx secret ls` lists them.".into(),
    };
    let mcp_gateway = HostAccess {
        name: "mcp gateway",
        variable: Some("MCP_GATEWAY_URL"),
        what: "sbx's MCP gateway lets a command call MCP servers, which may run on the host.",
        fix: "`sbx mcp ls` lists them.".into(),
    };
    [ssh_agent, secrets, mcp_gateway]
}
