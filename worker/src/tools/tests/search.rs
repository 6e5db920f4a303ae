use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode};

use super::*;

fn find(pattern: &str) -> Tool {
    Tool::Find { pattern: pattern.into(), limit: None }
}

#[test]
fn every_stable_file_appears_while_others_come_and_go() {
    let folder = Folder::new();
    let mut stable: Vec<_> = (0..200).map(|n| format!("d{}/{n}.stable", n % 10)).collect();
    stable.sort();
    for name in &stable {
        folder.file(name, "hit");
    }
    let has_ended = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..3 {
                let passing: Vec<_> =
                    (0..1000).map(|n| folder.file(&format!("d{}/{n}", n % 20), "miss")).collect();
                passing.iter().for_each(|path| fs::remove_file(path).unwrap());
                (10..20).for_each(|n| fs::remove_dir(folder.path().join(format!("d{n}"))).unwrap());
            }
            has_ended.store(true, Ordering::Relaxed);
        });
        loop {
            assert_eq!(call(find("*.stable"), folder.path(), ""), Ok(stable.join("\n")));
            assert_eq!(call(grep("hit", 1e3), folder.path(), ""), Ok(stable.join(":1: hit\n") + ":1: hit"));
            if has_ended.load(Ordering::Relaxed) {
                break;
            }
        }
    });
}

#[test]
fn a_pipe_in_a_tree_holds_nothing_up() {
    let folder = Folder::new();
    folder.file("a", "hit");
    rustix::fs::mknodat(CWD, folder.path().join(".ignore"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    assert_eq!(call(grep("hit", 9.0), folder.path(), "").unwrap(), "a:1: hit");
    assert_eq!(call(find("*"), folder.path(), "").unwrap(), ".ignore\na");
}

#[test]
fn more_matches_than_are_held_are_all_counted() {
    let folder = Folder::new();
    for name in 0..12 {
        folder.file(&name.to_string(), "hit\n".repeat(if name == 3 { 40_000 } else { 15_000 }));
    }
    let limit =
        |limit| call(grep("hit", limit), folder.path(), "").unwrap().contains("matches limit reached");
    assert_eq!([204_999.0, 205_000.0].map(limit), [true, false]);
}

#[test]
fn a_cancelled_search_gives_no_partial_result() {
    let folder = Folder::new();
    folder.file("a", "hit");
    let cancel = CancellationToken::new();
    cancel.cancel();
    let refresher = crate::tools::refresh::CacheRefresher::of(folder.path());
    let outcome = crate::tools::search::find::run(folder.path(), &refresher, "*", None, &cancel);
    assert!(matches!(outcome, Err(crate::tools::ToolError::Aborted)));
}

/// Each search would take many minutes.
#[test]
fn a_cancel_stops_a_costly_pattern_in_a_huge_line() {
    let folder = Folder::new();
    let words = |letter: &str| -> String {
        (0..100_000_u64)
            .map(|n| letter.repeat(1 + (n * n % 100_003 % 7) as usize) + " ")
            .collect::<String>()
            .repeat(40)
    };
    let after_a_long_line = " ".repeat(8 << 20) + "\n" + &words("é").replace(" é ", " é\n");
    for (pattern, text) in [
        (r"\b\w.{0,1000}\b\w{60}\b", words("é")),
        (r"\b\w+.{1000}\b\w{60}\b", words("a")),
        (r"\b\w.{0,1000}\b\w{60}\b", after_a_long_line),
    ] {
        let (file, cancel) = (folder.file("a", text), CancellationToken::new());
        let outcome = thread::scope(|scope| {
            let search = scope.spawn(|| call_until(&cancel, grep(pattern, 9.0), &file, ""));
            thread::sleep(Duration::from_millis(700));
            cancel.cancel();
            search.join().unwrap()
        });
        assert_refused(outcome, "aborted");
    }
}

#[test]
fn a_costly_pattern_still_finds_its_match_in_a_long_line() {
    let folder = Folder::new();
    let filler = "key é ".repeat(40_000);
    let file = folder.file("a", format!("{filler}\n{filler}key = lock\nkey lock\n"));
    let found = call(grep(r"key[^é]{1,1000}\block\b", 9.0), &file, "").unwrap();
    assert_eq!(found.lines().filter_map(|row| row.split(':').nth(1)).collect::<Vec<_>>(), ["2", "3"]);
}

#[test]
fn an_ignore_file_that_is_too_large_is_named_in_the_result() {
    let folder = Folder::new();
    folder.file("sub/a", "hit");
    folder.file("sub/.ignore", (0..30_000).map(|n| format!("*x{n}y*[ab]?z\n")).collect::<String>() + "a\n");
    let note = "\n\n[The ignore file sub/.ignore has more globs than can be compiled, so none of its rules was applied]";
    assert_eq!(call(grep("hit", 9.0), folder.path(), "").unwrap(), format!("sub/a:1: hit{note}"));
    assert_eq!(
        call(find("none"), folder.path(), "").unwrap(),
        format!("No files found matching pattern{note}")
    );

    // The limit falls after the `b` of the last rule.
    let comment = "#".repeat(pi_sbx_protocol::limits::IGNORE_FILE_BYTES as usize - 4);
    folder.file("sub/.ignore", format!("a\n{comment}\nbc\n"));
    folder.file("sub/b", "");
    assert_eq!(
        call(find("?"), &folder.path().join("sub"), "").unwrap(),
        "b\n\n[The ignore file .ignore is over the limit of 16.0MB, so its rules past that were not applied]"
    );
}

#[test]
fn matches_keep_their_order_across_batches_and_below_the_open_folders() {
    let folder = Folder::new();
    let wide = (0..100).map(|n| if n % 7 == 3 { format!("{n}/in") } else { n.to_string() });
    let deep = (1..20).map(|depth| "d/".repeat(depth) + "f");
    let mut hits = Vec::new();
    for (index, name) in wide.chain(deep).enumerate() {
        folder.file(&name, if index % 3 == 0 { "hit" } else { "miss" });
        hits.extend((index % 3 == 0).then_some(name));
    }
    hits.sort();
    assert_eq!(call(grep("hit", 1e3), folder.path(), ""), Ok(hits.join(":1: hit\n") + ":1: hit"));
}
