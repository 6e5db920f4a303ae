//! The command line, with the real one's output and errors.

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::time::Duration;
use std::{env, process, thread};

use serde_json::{Value, json};

use crate::link::Exec;
use crate::state::{LiveSwitches, Sandbox, StdinEnd};
use crate::{policy, relay, sandbox};

/// Ends each line as this executable would: `sbx.exe` with CRLF.
pub fn lines(text: &str) -> String {
    let is_windows = env::args().next().is_some_and(|program| program.ends_with(".exe"));
    text.lines().flat_map(|line| [line, if is_windows { "\r\n" } else { "\n" }]).collect()
}

fn refuse<T>(message: impl Into<String>) -> io::Result<T> {
    Err(io::Error::other(message.into()))
}

pub fn run(command_line: &[String]) -> io::Result<i32> {
    let Some(folder) = env::var_os("SBX_STAND_IN_DIR") else { return refuse("SBX_STAND_IN_DIR is not set") };
    // Relative paths also keep a socket's name under its limit.
    env::set_current_dir(folder)?;
    log(command_line)?;
    let mut live = LiveSwitches::open()?;
    let switches = live.now()?;
    eprint!("{}", lines(&switches.stderr));

    let version = switches.version.as_deref().unwrap_or("v0.53.0");
    let arguments: Vec<&str> = command_line[1..].iter().map(String::as_str).collect();
    let output = match arguments[..] {
        ["version"] => format!("sbx version: {version} 0123abc"),
        ["version", "--json"] => {
            let state = if switches.daemon_down { "stopped" } else { "running" };
            json!({ "client": { "version": version }, "server": { "state": state } }).to_string()
        }
        ["stop", name] => return sandbox::stop(&Sandbox::folder(name)).map(|()| 0),
        [flag, ..] if flag.starts_with('-') => return refuse(format!("unknown flag: {flag}")),
        _ if switches.daemon_down => return refuse("ensure daemon: the daemon did not become ready"),
        _ if switches.signed_out => return refuse("Not authenticated to Docker\n  try: sbx login"),
        ["ls", "--json"] => list(&mut live)?,
        ["policy", ref rest @ ..] => policy::run(rest, switches)?,
        ["exec", ref rest @ ..] => return exec(rest, &mut live),
        _ => return refuse(format!("unknown command {:?}", arguments.join(" "))),
    };
    io::stdout().write_all(lines(&output).as_bytes())?;
    Ok(0)
}

fn log(command_line: &[String]) -> io::Result<()> {
    let env: BTreeMap<_, _> = env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .filter(|(name, _)| name.starts_with("DOCKER_"))
        .collect();
    let entry =
        json!({ "pid": process::id(), "program": command_line[0], "args": command_line[1..], "env": env });
    OpenOptions::new().append(true).open("invocations.jsonl")?.write_all(format!("{entry}\n").as_bytes())
}

fn list(live: &mut LiveSwitches) -> io::Result<String> {
    let switches = live.wait_while(|switches| switches.listing_hangs)?;
    let mut rows = switches.extra_rows.clone();
    for mut sandbox in Sandbox::all()? {
        sandbox.row["status"] = sandbox.status()?.into();
        rows.push(sandbox.row);
    }
    let rows = Value::from(switches.rows.clone().unwrap_or(rows));
    let listing = if switches.old_wrapper { json!({ "sandboxes": rows }) } else { rows };
    thread::sleep(Duration::from_millis(switches.listing_delay_ms));
    let notice = if switches.update_notice { "\n╭ Update Available ╮\n╰ [v0.54.0] ╯" } else { "" };
    Ok(switches.listing_text.clone().unwrap_or_else(|| format!("{listing:#}{notice}")))
}

fn exec(mut arguments: &[&str], live: &mut LiveSwitches) -> io::Result<i32> {
    let (mut interactive, mut workdir, mut variables) = (false, None, Vec::new());
    let (name, command) = loop {
        arguments = match arguments {
            ["-i" | "--interactive", rest @ ..] => {
                interactive = true;
                rest
            }
            ["-w" | "--workdir", folder, rest @ ..] => {
                workdir = Some(folder.to_string());
                rest
            }
            ["-e" | "--env", variable, rest @ ..] => {
                variables.extend(variable.split_once('='));
                rest
            }
            ["-u" | "--user", "agent" | "1000", rest @ ..] => rest,
            [flag, ..] if flag.starts_with('-') => return refuse(format!("the stand-in has no flag {flag}")),
            [name, command @ ..] if !command.is_empty() => break (name, command),
            _ => return refuse("exec requires a sandbox and a command"),
        };
    };

    let switches = live.wait_while(|switches| switches.exec_hangs)?;
    thread::sleep(Duration::from_millis(switches.exec_delay_ms));
    let sandbox = Sandbox::named(name)?;
    if sandbox.status()? == "stopped" {
        eprint!("{}", lines(&format!("Starting sandbox {name}...")));
        if switches.start_fails {
            return refuse("failed to start sandbox: the virtual machine did not boot");
        }
    }
    let mut env = sandbox.env.clone();
    env.extend(variables.iter().map(|&(name, value)| (name.into(), value.into())));
    let exec = Exec {
        command: command.iter().map(|&word| word.into()).collect(),
        env,
        workdir: workdir.unwrap_or_else(|| sandbox.workdir.clone()),
        hold_stdio: switches.stdin_end != StdinEnd::Always,
    };
    relay::run(&sandbox, exec, interactive, switches)
}
