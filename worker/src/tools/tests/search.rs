use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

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
