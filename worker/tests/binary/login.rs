//! The environment that commands get.

use pi_sbx_protocol::*;

use crate::support::*;

async fn with_profile(fixture: Fixture, profile: &str) -> Worker {
    fixture.write("home/.profile", profile);
    fixture.sandboxed(&[]).start().await
}

#[tokio::test]
async fn the_profile_runs_once_and_again_when_it_changes() {
    let profile = "echo run >>~/runs; export A='1\n=2'; B=private; f() { echo called; }; export -f f\n";
    let worker = with_profile(Fixture::new(), profile).await;
    for _ in 0..3 {
        assert_eq!(worker.bash(r#"echo "$A|$B"; f"#).await, "1\n=2|\ncalled\n");
    }
    assert_eq!(worker.fixture.read("home/runs"), "run\n");
    for value in 0..5 {
        worker.bash(&format!("echo export A={value} >~/.bash_profile")).await;
        assert_eq!(worker.bash("echo $A").await, format!("{value}\n"));
    }
}

#[tokio::test]
async fn the_images_path_and_proxy_and_the_calls_variables_arrive() {
    let fixture = Fixture::new().with("PATH", "/opt/tool:/usr/bin:/bin").with("HTTPS_PROXY", "a b='c'");
    let worker = with_profile(fixture, "export PATH=/first:/usr/bin:/bin PI_MODEL=old").await;
    let tool = Tool::Bash {
        timeout: None,
        variables: vec![("PI_MODEL".into(), "$new".into())],
        output: BashOutput::Tail,
    };
    let answer = worker.tool(tool, "", "echo $PATH $HTTPS_PROXY $PI_MODEL").await;
    assert_eq!(text(answer), "/first:/opt/tool:/usr/bin:/bin a b='c' $new\n");
}

#[tokio::test]
async fn bash_env_runs_for_each_command_and_is_not_frozen() {
    for (profile, count) in [("", "x"), (". $BASH_ENV", "xx")] {
        let fixture = Fixture::new();
        fixture.write("home/persistent", "export KEPT=1 COUNT=${COUNT}x");
        let file = fixture.text("home/persistent");
        let worker = with_profile(fixture.with("BASH_ENV", &file), profile).await;
        assert_eq!(worker.bash("echo $KEPT $COUNT; : >$BASH_ENV").await, format!("1 {count}\n"));
        assert_eq!(worker.bash("echo ${KEPT-gone}").await, "gone\n");
    }
}

#[tokio::test]
async fn an_unruly_profile_spoils_no_command() {
    for (profile, expected) in [
        ("printf banner; export A=set", "set\n"),
        ("read line; cat; export A=set", "set\n"),
        ("exec >/dev/null 2>&1 3>/dev/null 9>/dev/null; set -eu; export A=set", "set\n"),
        ("sleep 600 & export A=set", "set\n"),
    ] {
        let worker = with_profile(Fixture::new().with("A", "image"), profile).await;
        assert_eq!(worker.bash("echo $A").await, expected, "{profile}");
    }
}

#[tokio::test]
async fn a_profile_that_does_not_finish_is_skipped_and_reported_once() {
    let impatient = Fixture::new().with("PI_SBX_PROFILE_TIMEOUT_MS", "500");
    for (fixture, profile, cause) in [
        (Fixture::new(), "export A=set; exit 0", "ends the shell"),
        (impatient, "export A=set; sleep 600", "within 0.5 s"),
    ] {
        let worker = with_profile(fixture.with("A", "image"), profile).await;
        let first = worker.bash("echo $A").await;
        assert!(first.starts_with("image\n\n\n[Commands run without") && first.contains(cause), "{first}");
        assert_eq!(worker.bash("echo $A").await, "image\n");
    }
}
