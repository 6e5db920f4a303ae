//! The self-check, on a good image and on one broken in each way.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use futures_util::future::join_all;
use serde_json::Value;

use crate::support::*;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/sandbox-startup");

/// Each check's status.
async fn statuses(fixture: &Fixture, arguments: &[&str]) -> BTreeMap<String, String> {
    let output =
        soon(fixture.command(&[&["self-check", "--json"], arguments].concat()).output()).await.unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let checks = report["checks"].as_array().unwrap();
    let ok = checks.iter().all(|check| check["status"] != "failed");
    assert_eq!((report["ok"].as_bool(), output.status.code()), (Some(ok), Some(i32::from(!ok))));
    assert!(checks.iter().all(|check| check["status"] != "failed" || check["fix"].is_string()));
    assert!(!report.to_string().contains("hunter2"));
    let field = |check: &Value, name| check[name].as_str().unwrap().to_owned();
    checks.iter().map(|check| (field(check, "name"), field(check, "status"))).collect()
}

fn with_hooks() -> Fixture {
    let fixture = Fixture::new();
    let hooks = fixture.text("work");
    fixture.with("SBX_STARTUP_DIR", &hooks).with("API_TOKEN", "hunter2hunter2")
}

#[tokio::test]
async fn a_good_image_passes_and_is_left_as_it_was() {
    let fixture = Fixture::new().sandboxed(&[]);
    let mut found = statuses(&fixture, &[]).await;
    // A loaded machine makes any profile slow.
    found.remove("profile-time").unwrap();
    assert!(found.values().all(|status| status == "passed"), "{found:?}");
    for name in ["read", "write", "edit", "grep", "find", "ls", "bash", "cancellation"] {
        assert!(found.contains_key(name));
    }
    let lines = String::from_utf8(fixture.command(&["self-check"]).output().await.unwrap().stdout).unwrap();
    assert_eq!(lines.lines().count(), found.len() + 3, "{lines}");
    for folder in ["home", "work", "tmp"] {
        assert_eq!(fs::read_dir(fixture.path(folder)).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn each_fault_of_an_image_is_named() {
    let profile = |text| {
        let fixture = Fixture::new();
        fixture.write("home/.profile", text);
        fixture
    };
    let bash_env = |text| {
        let fixture = Fixture::new();
        fixture.write("home/env", text);
        let file = fixture.text("home/env");
        fixture.with("BASH_ENV", &file)
    };
    let cases = [
        (Fixture::new().with("HOME", "/usr"), "home", "warning"),
        (Fixture::new().with("TMPDIR", "/usr"), "temporary-folder", "failed"),
        (profile("echo banner"), "profile-noise", "warning"),
        (profile("sleep 1.1"), "profile-time", "warning"),
        (profile("PATH=/usr/bin:/bin"), "profile-path", "warning"),
        (profile("exit"), "profile", "failed"),
        (bash_env("echo noise"), "bash", "failed"),
        (bash_env("sleep() { :; }"), "cancellation", "failed"),
        (with_hooks(), "startup-helper", "failed"),
    ];
    for (fixture, name, expected) in cases {
        assert_eq!(statuses(&fixture.sandboxed(&[]), &[]).await[name], expected, "{name}");
    }
    let without_proc = Fixture::new().sandboxed(&["--tmpfs", "/proc"]);
    assert_eq!(statuses(&without_proc, &[]).await["proc"], "failed");
}

#[tokio::test]
async fn without_bash_the_check_fails_and_commands_run_in_sh() {
    // Only bash's own name is missing from this copy of its folder.
    let fixture = Fixture::new();
    let folder = fs::canonicalize("/bin/bash").unwrap().parent().unwrap().display().to_string();
    let real = fixture.text("real");
    fs::create_dir(&real).unwrap();
    for name in
        fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name()).filter(|name| name != "bash")
    {
        std::os::unix::fs::symlink(fixture.path("real").join(&name), fixture.path("bin").join(&name))
            .unwrap();
    }
    fixture.write("home/.profile", "export A=set");
    let links = fixture.text("bin");
    let fixture = fixture.with("PATH", "/usr/bin:/bin").sandboxed(&[
        "--ro-bind",
        &folder,
        &real,
        "--ro-bind",
        &links,
        &folder,
    ]);
    assert_eq!(statuses(&fixture, &[]).await["shell"], "failed");
    let worker = fixture.start().await;
    assert_eq!(worker.bash("echo $A ${0##*/}").await, "set sh\n");
    assert_eq!(worker.bash(&format!("#{}\necho long", "x".repeat(200_000))).await, "long\n");
}

#[tokio::test]
async fn the_example_helper_passes_in_each_state() {
    let states = [("pending", None), ("succeeded", Some("true")), ("failed", Some("false"))];
    join_all(states.map(async |(state, hook)| {
        let fixture = with_hooks();
        std::os::unix::fs::symlink(EXAMPLE, fixture.path("bin/sandbox-startup")).unwrap();
        fixture.write("tmp/sandbox-startup.state", "an-earlier-boot succeeded\n");
        if let Some(hook) = hook {
            fixture.script("work/hook", hook);
            let variables = [("SBX_STARTUP_DIR", fixture.text("work")), ("TMPDIR", fixture.text("tmp"))];
            assert_eq!(
                Command::new(EXAMPLE).arg("run").envs(variables).status().unwrap().success(),
                hook == "true"
            );
        }
        let found = statuses(&fixture, &["--startup-state", state]).await;
        assert!(found.values().all(|status| status != "failed"), "{state}: {found:?}");
        let expected = ["passed", if hook.is_none() { "passed" } else { "not-checked" }, "not-checked"];
        assert_eq!(["startup-state", "startup-timeout", "startup-hooks"].map(|name| &found[name]), expected);
    }))
    .await;
}

#[tokio::test]
async fn each_fault_of_a_helper_is_named() {
    let cases = [
        ("exit 0", Some("pending"), "startup-state", "failed"),
        ("exit 0", Some("failed"), "startup-state", "failed"),
        ("exit 1", Some("succeeded"), "startup-state", "failed"),
        ("sleep $3; exit 1", Some("failed"), "startup-state", "failed"),
        ("exit 0", None, "startup-state", "not-checked"),
        ("sleep 600", None, "startup-timeout", "failed"),
        (
            "mkdir ~/lock 2>&- || exit 1; sleep 1; rmdir ~/lock",
            Some("succeeded"),
            "startup-waiters",
            "failed",
        ),
        ("env", None, "startup-output", "failed"),
        ("echo waiting", None, "startup-output", "not-checked"),
    ];
    join_all(cases.map(async |(script, state, name, expected)| {
        let fixture = with_hooks().sandboxed(&[]);
        fixture.script("bin/sandbox-startup", script);
        let arguments = state.map(|state| vec!["--startup-state", state]).unwrap_or_default();
        assert_eq!(statuses(&fixture, &arguments).await[name], expected, "{script} when {state:?}");
    }))
    .await;
}
