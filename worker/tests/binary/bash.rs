//! The results of commands.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use pi_sbx_protocol::*;

use crate::support::*;

fn saved_path(answer: &Answer) -> String {
    match &answer.reply {
        Reply::Ran { state: OutputState { saved: Some(SavedOutput::Path(path)), .. }, .. } => path.clone(),
        other => panic!("nothing was saved: {other:?}"),
    }
}

fn structured(answer: &Answer) -> (&str, bool) {
    let Reply::Ran { text_bytes, output_truncated, .. } = answer.reply else { panic!("{:?}", answer.reply) };
    (str::from_utf8(&answer.body[text_bytes as usize..]).unwrap(), output_truncated)
}

#[tokio::test]
async fn short_results_are_in_pis_words() {
    let worker = Worker::start().await;
    for (command, expected) in [
        ("", "(no output)"),
        ("echo a; echo b >&2; echo c >/dev/stderr", "a\nb\nc\n"),
        ("echo a; exit 3", "a\n\n\nCommand exited with code 3"),
        ("cat; pwd", &format!("{}\n", worker.fixture.text("work"))),
        (r"printf '\xef\xbb\xbf\e[1ma\r\xff\xe2\x82'", "\x1b[1ma\r\u{fffd}\u{fffd}"),
        (r"printf '\xe2\x82'; sleep .05; printf '\xac'", "€"),
        ("a\0b", r"The argument 'args[1]' must be a string without null bytes. Received 'a\x00b'"),
    ] {
        assert_eq!(worker.bash(command).await, expected);
    }
    for (seconds, expected) in
        [(0.0, "must be a finite number of seconds"), (3e6, "maximum is 2147483.647 seconds")]
    {
        assert_eq!(
            text(worker.tool(timed(seconds), "", "true").await),
            format!("Invalid timeout: {expected}")
        );
    }
    let gone = worker.fixture.text("work/gone");
    let expected = format!("Working directory does not exist: {gone}\nCannot execute bash commands.");
    assert_eq!(text(worker.tool(bash(), "gone", "true").await), expected);
}

#[tokio::test]
async fn long_output_shows_its_tail_and_is_saved_whole() {
    let worker = Worker::start().await;
    let line = |bytes: usize| format!("printf %{bytes}s | tr ' ' x; echo");
    let x = |bytes| "x".repeat(bytes);
    let numbers = (2..=2001).map(|n| n.to_string()).collect::<Vec<_>>().join("\n");
    for (command, shown, notice) in [
        ("seq 2001".into(), numbers, "lines 2-2001 of 2001"),
        (format!("{0}; {0}", line(30000)), x(30000), "lines 2-2 of 2 (50.0KB limit)"),
        ("printf %60000s | tr ' ' x".into(), x(51200), "last 50.0KB of line 1 (line is 58.6KB)"),
        (format!("{}; echo", line(60000)), x(51199) + "\n", "last 50.0KB of line 1 (line is 0B)"),
        (format!("{}; echo end", line(300_000)), "end\n".into(), "lines 2-2 of 2 (50.0KB limit)"),
    ] {
        let answer = worker.tool(bash(), "", &command).await;
        let path = saved_path(&answer);
        assert_eq!((&*fs::read_to_string(&path).unwrap(), false), structured(&answer));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(text(answer) == format!("{shown}\n\n[Showing {notice}. Full output: {path}]"), "{command}");
    }
}

#[tokio::test]
async fn structured_output_keeps_both_ends_of_a_flood_in_flat_memory() {
    let worker = Worker::start().await;
    let flood = |bytes| format!("yes €€ | head -c {bytes}");
    let peak_kib =
        || status(worker.info.identity.pid, "VmHWM").unwrap().trim_end_matches(" kB").parse::<u64>().unwrap();
    let answer = worker.tool(bash(), "", &flood(2_100_000)).await;
    let whole = "€€\n".repeat(74_898);
    assert!(
        structured(&answer) == (&format!("{whole}\n\n[... 1051424 bytes omitted ...]\n\n\n{whole}"), true)
    );

    let before = peak_kib();
    let answer = worker.tool(bash(), "", "head -c 100000000 /dev/zero").await;
    assert_eq!(fs::metadata(saved_path(&answer)).unwrap().len(), 100_000_000);
    assert!(peak_kib() < before + 30_000);
}

#[tokio::test]
async fn a_full_disk_stops_no_command_and_keeps_no_partial_file() {
    let fixture = Fixture::new();
    let temporary = fixture.text("tmp");
    let worker = fixture.sandboxed(&["--size", "16777216", "--tmpfs", &temporary]).start().await;
    worker.bash("head -c 16000K /dev/zero >$TMPDIR/.filler").await;
    let notice = "Could not save the full output: ENOSPC: no space left on device, write]";
    assert!(
        worker
            .bash("seq 300000")
            .await
            .ends_with(&format!("300000\n\n[Showing lines 298001-300000 of 300000. {notice}"))
    );
    assert_eq!(worker.bash("ls $TMPDIR").await, "(no output)");
}

#[tokio::test]
async fn a_command_of_any_length_runs() {
    let worker = Worker::start().await;
    for bytes in [131_071, 131_072, 3_000_000] {
        let end = "\necho $LINENO $#; ls /proc/$$/fd; exit 4";
        let command = format!("#{}{end}", "x".repeat(bytes - end.len() - 1));
        assert_eq!(worker.bash(&command).await, "2 0\n0\n1\n2\n\n\nCommand exited with code 4");
    }
}

#[tokio::test]
async fn snapshots_are_cumulative_and_wait_for_no_credit() {
    let worker = Worker::start().await;
    let command = "echo a; until [ -e go ]; do sleep .01; done; for n in {1..25}; do echo b; sleep .11; done; touch over";
    let mut call = worker.begin(bash(), command).await;
    let first = CallEvent::Snapshot { text: b"a\n".into(), state: OutputState::default() };
    assert_eq!(soon(call.next()).await, Some(first));
    worker.fixture.write("work/go", "");
    worker.fixture.appears("work/over").await;
    call.grant(1);
    assert_eq!(outcome(call).await, format!("a\n{}", "b\n".repeat(25)));
}

#[tokio::test]
async fn a_stream_without_credit_holds_back_its_command_alone_and_loses_nothing() {
    let worker = Worker::start().await;
    let mut call = worker.begin(stream(), "head -c 5000000 /dev/zero; touch over; exit 2").await;
    let Some(CallEvent::Data(first)) = soon(call.next()).await else { panic!("no output") };
    assert_eq!(worker.bash("sleep .3; ls").await, "(no output)");
    call.grant(1);
    let rest = soon(call.finish(&[])).await.unwrap();
    assert_eq!((rest.reply, first.len() + rest.body.len()), (Reply::Exited { exit_code: 2 }, 5_000_000));
}

#[tokio::test]
async fn a_stream_without_credit_can_be_aborted() {
    let worker = Worker::start().await;
    let mut call = worker.begin(stream(), "yes").await;
    soon(call.next()).await;
    call.cancel();
    while let event @ Some(_) = soon(call.next()).await {
        if let Some(CallEvent::Done(reply)) = event {
            return assert_eq!(reply, Reply::failed("Command aborted"));
        }
    }
    panic!("the worker was lost");
}
