//! `/sbx forward`.

use std::rc::Rc;

use clap::{Args, Subcommand};
use pi_sbx_base::Problem;
use pi_sbx_engine::{ForwardError, Forwards};

use super::parse::parse;

const USAGE: &str = "Use `/sbx forward PORT [HOST_PORT]`, or `/sbx forward stop PORT`.";

#[derive(Args, Debug, PartialEq)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    #[arg(value_parser = port_from::<1>)]
    port: Option<u16>,
    /// 0 takes any free one.
    #[arg(value_parser = port_from::<0>)]
    host_port: Option<u16>,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand, Debug, PartialEq)]
enum Action {
    Stop {
        #[arg(value_parser = port_from::<1>)]
        port: u16,
    },
}

fn port_from<const LOWEST: u16>(text: &str) -> Result<u16, String> {
    text.parse().ok().filter(|port| *port >= LOWEST).ok_or(format!("it is not a port from {LOWEST} to 65535"))
}

pub async fn run(forwards: &Rc<Forwards>, line: &str) -> Result<String, Problem> {
    match parse(line.split_whitespace(), USAGE)? {
        Arguments { action: Some(Action::Stop { port }), .. } => stop(forwards, port),
        Arguments { port: Some(port), host_port, .. } => {
            open(forwards, port, host_port.unwrap_or(port)).await
        }
        Arguments { port: None, .. } => Ok(list(forwards)),
    }
}

fn list(forwards: &Forwards) -> String {
    let lines: Vec<_> =
        forwards.list().into_iter().map(|(port, host_port)| route(port, host_port) + ".").collect();
    if lines.is_empty() { format!("No port is forwarded. {USAGE}") } else { lines.join("\n") }
}

fn stop(forwards: &Forwards, port: u16) -> Result<String, Problem> {
    if forwards.close(port) {
        return Ok(format!("Port {port} is no longer forwarded."));
    }
    Err(Problem::new(
        format!("The sandbox's port {port} is not forwarded."),
        "`/sbx forward` lists those that are.",
    ))
}

async fn open(forwards: &Rc<Forwards>, port: u16, host_port: u16) -> Result<String, Problem> {
    match forwards.open(port, host_port).await {
        Ok(host_port) => Ok(route(port, host_port) + "."),
        Err(ForwardError::Exists { host_port }) => Ok(route(port, host_port) + " already."),
        Err(ForwardError::NoSandbox) => {
            Err(Problem::new("No sandbox is ready.", "Choose one with `/sbx`, then forward the port."))
        }
        Err(ForwardError::CannotListen(error)) => Err(Problem::new(
            format!("Port {host_port} of the host cannot be opened: {error}."),
            format!("`/sbx forward {port} 0` takes any free one."),
        )),
    }
}

fn route(port: u16, host_port: u16) -> String {
    format!("http://127.0.0.1:{host_port} leads to port {port} in the sandbox")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_is_named_with_the_usage() {
        for (line, cause) in [
            ("0", "'0' for '[PORT]': it is not a port from 1 to 65535."),
            ("80 65536", "it is not a port from 0 to 65535."),
            ("80 81 82", "'82'"),
            ("80 stop", "'stop'"),
            ("stop", "<PORT>."),
            ("--help", "'--help'"),
        ] {
            let problem = parse::<Arguments>(line.split(' '), USAGE).unwrap_err().to_string();
            assert!(problem.contains(cause) && problem.ends_with(USAGE), "{problem}");
        }
    }
}
