//! What ends with a command, what lives on, and what a command can reach.

use pi_sbx_protocol::*;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

/// Five sleeps: in the background, in a new session, orphaned, both, and in the foreground.
fn scattered(sleep: &Sleep) -> String {
    format!(
        "{sleep} & setsid {sleep} & ({sleep} &); (setsid {sleep} >/dev/null 2>&1 &); {sleep}; touch went-on"
    )
}

#[tokio::test]
async fn an_abort_ends_the_whole_tree_and_no_other() {
    let worker = Worker::start().await;
    let (doomed, sibling, earlier) = (Sleep::new(), Sleep::new(), Sleep::new());
    worker.bash(&format!("{earlier} &")).await;
    let _other_call = worker.begin(bash(), &scattered(&sibling)).await;
    let call = worker.begin(bash(), &format!("echo begun; {}", scattered(&doomed))).await;
    tokio::join!(doomed.reaches(5), sibling.reaches(5), earlier.reaches(1));

    call.cancel();
    assert_eq!(outcome(call).await, "begun\n\n\nCommand aborted");
    assert_eq!([&doomed, &sibling, &earlier].map(|sleep| sleep.pids().len()), [0, 5, 1]);
    assert!(!worker.fixture.path("work/went-on").exists());
}

#[tokio::test]
async fn a_timeout_ends_the_whole_tree() {
    let (worker, sleep) = (Worker::start().await, Sleep::new());
    // A round counts only if all five sleeps were seen running. A loaded machine needs a longer timeout
    // for that.
    for seconds in [0.5, 2.0, 8.0, 32.0] {
        let call = worker.begin(timed(seconds), &scattered(&sleep)).await;
        let mut ending = std::pin::pin!(outcome(call));
        let (message, all_ran) = tokio::select! {
            message = &mut ending => (message, false),
            () = sleep.reaches(5) => (ending.await, true),
        };
        assert_eq!(message, format!("Command timed out after {seconds} seconds"));
        assert_eq!(sleep.pids(), []);
        if all_ran {
            return;
        }
    }
    panic!("the sleeps never all ran before the timeout");
}

#[tokio::test]
async fn an_abort_outruns_a_command_that_keeps_forking() {
    let (worker, sleep) = (Worker::start().await, Sleep::new());
    let command =
        format!("setsid bash -c 'for n in {{1..300}}; do (setsid {sleep} &); done; {sleep}' & wait");
    let call = worker.begin(bash(), &command).await;
    until("some sleeps", || sleep.pids().len() > 5).await;
    call.cancel();
    assert_eq!(outcome(call).await, "Command aborted");
    sleep.reaches(0).await;
}

/// Under an emulator an orphan is known by its environment, which cannot be read during `exec`.
#[tokio::test]
async fn an_abort_finds_an_orphan_that_keeps_replacing_its_program() {
    let worker = Worker::start().await;
    worker.fixture.script("work/again", "exec ./again");
    for round in 0..10 {
        let name = format!("work/pid{round}");
        let command = format!("(setsid sh -c 'echo $$ >pid; mv pid pid{round}; exec ./again' &); sleep 600");
        let call = worker.begin(bash(), &command).await;
        worker.fixture.appears(&name).await;
        call.cancel();
        assert_eq!(outcome(call).await, "Command aborted");
        let pid = worker.fixture.read(&name);
        assert!(!is_running(pid.trim()), "round {round}");
    }
}

#[tokio::test]
async fn a_command_that_times_out_before_its_start_never_runs() {
    let worker = Worker::start().await;
    let keeper = Pid::from_raw(worker.bash("echo $PPID").await.trim().parse().unwrap()).unwrap();
    // The next command goes to the same keeper.
    kill_process(keeper, Signal::STOP).unwrap();
    let ending = outcome(worker.begin(timed(0.2), "touch late").await).await;
    kill_process(keeper, Signal::CONT).unwrap();
    assert_eq!(ending, "Command timed out after 0.2 seconds");
    until("the keeper to end", || !is_running(keeper)).await;
    assert!(!worker.fixture.path("work/late").exists());
}

#[tokio::test]
async fn a_chatty_background_job_neither_holds_the_call_nor_dies() {
    let worker = Worker::start().await;
    let job = "until [ -e go ]; do echo x; sleep .03; done; head -c 3000000 /dev/zero && touch drained";
    assert!(worker.bash(&format!("echo shell; ({job}) &")).await.starts_with("shell\n"));
    worker.fixture.write("work/go", "");
    worker.fixture.appears("work/drained").await;
}

#[tokio::test]
async fn the_model_is_told_when_a_background_jobs_output_is_cut() {
    let (worker, sleep) = (Worker::start().await, Sleep::new());
    assert_eq!(worker.bash(&format!("echo shell; {sleep} &")).await, "shell\n");
    let cut = worker.bash("yes & echo $! >pid").await;
    worker.bash("kill $(<pid)").await;
    assert!(cut.lines().last().unwrap().starts_with("[A background job was still printing"));
}

#[tokio::test]
#[ignore = "only root can start another user's process"]
async fn an_abort_reports_the_processes_of_another_user() {
    let fixture = Fixture::new().wrapped(&["setpriv", "--bounding-set", "-kill"]);
    let (worker, sleep) = (fixture.start().await, Sleep::new());
    let call = worker.begin(bash(), &format!("setpriv --reuid 1234 {sleep}; :")).await;
    sleep.reaches(1).await;
    call.cancel();
    let note = "[Could not end 1 of its processes. Another user's, as under sudo, go on running.]";
    assert_eq!(outcome(call).await, format!("{note}\n\nCommand aborted"));
}

#[tokio::test]
async fn a_flooding_background_job_does_not_hold_a_stream() {
    let worker = Worker::start().await;
    let answer = worker.tool(stream(), "", "yes & echo $! >pid").await;
    assert_eq!(answer.reply, Reply::Exited { exit_code: 0 });
    assert_eq!(worker.bash("kill $(<pid) && echo alive").await, "alive\n");
}

#[tokio::test]
async fn ended_jobs_leave_no_zombie_and_no_keeper() {
    let (worker, sleep) = (Worker::start().await, Sleep::new());
    for _ in 0..6 {
        worker.bash(&format!("(true &); {sleep} >/dev/null 2>&1 &")).await;
    }
    sleep.reaches(6).await;
    drop(sleep);
    // The fork server, and at most two idle keepers.
    until("the jobs to be reaped", || {
        let left = descendants(worker.info.identity.pid);
        left.len() <= 3 && left.iter().all(is_running)
    })
    .await;
}

#[tokio::test]
async fn signals_to_its_group_or_its_parent_spare_the_worker() {
    let (worker, sleep) = (Worker::start().await, Sleep::new());
    assert_eq!(worker.bash("kill 0").await, "(no output)\n\nCommand exited with code 143");
    assert_eq!(worker.bash("kill -9 0").await, "(no output)\n\nCommand exited with code 137");
    assert_eq!(worker.bash("kill $PPID; echo on").await, "on\n");

    let call = worker
        .begin(bash(), &format!("{sleep} & until [ -e go ]; do sleep .01; done; kill -9 $PPID; wait"))
        .await;
    sleep.reaches(1).await;
    worker.fixture.write("work/go", "");
    assert!(outcome(call).await.contains("the process that watched over it was killed"));
    sleep.reaches(0).await;
    assert_eq!(worker.bash("echo still").await, "still\n");
}

#[tokio::test]
async fn a_command_starts_with_default_signals_and_three_descriptors() {
    let worker = Worker::start().await;
    let masks = worker.bash("exec grep -E '^Sig(Blk|Ign)' /proc/self/status").await;
    let masks: Vec<_> = masks.lines().map(|line| u64::from_str_radix(&line[8..], 16).unwrap()).collect();
    // An emulator keeps some of the real-time signals for itself.
    assert_eq!(masks.iter().map(|mask| mask & 0x7fff_ffff).collect::<Vec<_>>(), [0, 0]);
    assert_eq!(worker.bash("ls /proc/$$/fd; readlink /proc/$$/fd/0").await, "0\n1\n2\n/dev/null\n");
    assert_eq!(worker.bash("yes | head -1").await, "y\n");
}

#[tokio::test]
async fn a_command_cannot_open_the_channel() {
    let worker = Fixture::new().sandboxed(&[]).start().await;
    let pid = worker.info.identity.pid;
    let command =
        format!("for n in {{0..30}}; do readlink /proc/{pid}/fd/$n; done; [ -d /proc/{pid} ] && echo closed");
    assert_eq!(worker.bash(&command).await, "closed\n");
}

#[tokio::test]
async fn no_command_or_keeper_outlives_the_worker() {
    for signal in [None, Some(Signal::TERM), Some(Signal::HUP), Some(Signal::KILL)] {
        let (mut worker, sleep) = (Worker::start().await, Sleep::new());
        let _call = worker.begin(bash(), &scattered(&sleep)).await;
        sleep.reaches(5).await;
        let family = descendants(worker.info.identity.pid);
        match signal {
            Some(signal) => worker.signal(signal),
            None => worker.session.abort(),
        }
        if signal != Some(Signal::KILL) {
            assert!(worker.exit().await.success());
            assert_eq!(sleep.pids(), [], "after {signal:?}");
        }
        sleep.reaches(0).await;
        until("the keepers to end", || !family.iter().any(is_running)).await;
    }
}

#[tokio::test]
async fn the_workers_end_hangs_up_on_background_jobs_but_spares_daemons() {
    let (mut worker, job, daemon) = (Worker::start().await, Sleep::new(), Sleep::new());
    worker.bash(&format!("{job} & nohup {daemon} >/dev/null 2>&1 & setsid {daemon} &")).await;
    tokio::join!(job.reaches(1), daemon.reaches(2));
    worker.signal(Signal::TERM);
    worker.exit().await;
    job.reaches(0).await;
    assert_eq!(daemon.pids().len(), 2);
}
