//! Random turns, edits by the user, undos and applies lose no byte.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseResult};

use super::{EVERY_CONSENT, Scene, Tree, apply, reverse, tree};
use crate::{Direction, History, Steps};

#[derive(Clone, Debug)]
enum Edit {
    Write,
    Binary,
    Append,
    Prepend,
    Delete,
    Link,
    Folder,
    Mode(u32),
}

#[derive(Clone, Debug)]
enum Step {
    Agent(Vec<(PathBuf, Edit)>),
    User(Vec<(PathBuf, Edit)>),
    Reverse(Direction, usize),
    Apply,
    Restart,
}

/// Few names, so that files, folders and links keep taking each other's places.
fn edits() -> impl Strategy<Value = Vec<(PathBuf, Edit)>> {
    use Edit::*;
    let path = prop::collection::vec(prop::sample::select(vec!["a", "a.b", "é\n"]), 1..4)
        .prop_map(PathBuf::from_iter);
    let kinds = vec![
        Write,
        Write,
        Binary,
        Append,
        Append,
        Prepend,
        Prepend,
        Delete,
        Link,
        Folder,
        Mode(0o700),
        Mode(0o751),
    ];
    prop::collection::vec((path, prop::sample::select(kinds)), 1..4)
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        4 => edits().prop_map(Step::Agent),
        3 => edits().prop_map(Step::User),
        2 => (1..4_usize).prop_map(|turns| Step::Reverse(Direction::Undo, turns)),
        1 => (1..3_usize).prop_map(|turns| Step::Reverse(Direction::Redo, turns)),
        2 => Just(Step::Apply),
        1 => Just(Step::Restart),
    ];
    prop::collection::vec(step, 4..16)
}

/// Each edit writes a line that no other has. `serial` numbers them.
fn edit(root: &Path, edits: &[(PathBuf, Edit)], serial: &mut u32) {
    for (name, edit) in edits {
        *serial += 1;
        let (path, line) = (root.join(name), format!("#{serial}#\n").into_bytes());
        for folder in
            name.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev().map(|above| root.join(above))
        {
            if !folder.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                fs::remove_file(&folder).ok();
                fs::create_dir(&folder).unwrap();
            }
        }
        let old = fs::read(&path).unwrap_or(b"1\n2\n3\n".into());
        if let Edit::Mode(mode) = edit {
            fs::set_permissions(&path, Permissions::from_mode(*mode)).ok();
            continue;
        }
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).ok();
        match edit {
            Edit::Write => fs::write(&path, [b"1\n", &line[..], b"3\n"].concat()),
            Edit::Binary => fs::write(&path, [b"\0\xff", &line[..]].concat()),
            Edit::Append => fs::write(&path, [old, line].concat()),
            Edit::Prepend => fs::write(&path, [line, old].concat()),
            Edit::Link => symlink(format!("nowhere-{serial}"), &path),
            Edit::Folder => fs::create_dir(&path),
            Edit::Delete | Edit::Mode(_) => Ok(()),
        }
        .unwrap();
    }
}

/// The numbers of the lines that the trees have anywhere.
fn lines<'a>(trees: impl IntoIterator<Item = &'a Tree>) -> BTreeSet<u32> {
    let contents =
        trees.into_iter().flat_map(Tree::values).map(|(_, _, bytes)| String::from_utf8_lossy(bytes));
    contents
        .flat_map(|text| text.split('#').filter_map(|part| part.parse().ok()).collect::<Vec<_>>())
        .collect()
}

fn opposite(direction: Direction) -> Direction {
    if direction == Direction::Undo { Direction::Redo } else { Direction::Undo }
}

fn config() -> Config {
    Config {
        cases: env::var("PROPTEST_CASES").map_or(40, |cases| cases.parse().unwrap()),
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn check_reversals(steps: Vec<Step>) -> TestCaseResult {
    let (mut scene, mut serial) = (Scene::new(), 0);
    // The user's lines that nothing has been allowed to remove.
    let mut users = BTreeSet::new();
    for step in steps {
        let before = tree(&scene.root);
        match step {
            Step::Agent(edits) => {
                scene.turn(|root| edit(root, &edits, &mut serial));
                let after = tree(&scene.root);
                if after != before {
                    reverse(&mut scene.history, Direction::Undo, 1, &[]).unwrap();
                    prop_assert_eq!(&tree(&scene.root), &before);
                    reverse(&mut scene.history, Direction::Redo, 1, &[]).unwrap();
                    prop_assert_eq!(&tree(&scene.root), &after);
                }
                // A redo may remove what the agent has seen.
                let touched: Tree =
                    before.into_iter().filter(|(path, entry)| after.get(path) != Some(entry)).collect();
                users = &users - &lines([&touched]);
            }
            Step::User(edits) => {
                let first = serial;
                edit(&scene.root, &edits, &mut serial);
                users.extend(first + 1..=serial);
                users = &users & &lines([&tree(&scene.root)]);
            }
            Step::Reverse(direction, turns) => {
                if let Some((turns, _)) = reverse(&mut scene.history, direction, turns, &EVERY_CONSENT) {
                    let after = tree(&scene.root);
                    let mut states = vec![after.clone()];
                    for _ in 0..turns {
                        reverse(&mut scene.history, opposite(direction), 1, &EVERY_CONSENT).unwrap();
                        states.push(tree(&scene.root));
                    }
                    let back = tree(&scene.root);
                    // An undo also offers again what an earlier one was told to leave.
                    prop_assert!(back == before || direction == Direction::Redo);
                    prop_assert!(lines([&before]).is_subset(&lines(&states)));
                    if back != before {
                        reverse(&mut scene.history, direction, turns, &EVERY_CONSENT).unwrap();
                        prop_assert_eq!(&tree(&scene.root), &after);
                        users = &users & &lines([&after]);
                    }
                }
            }
            Step::Apply => {
                reverse(&mut scene.history, Direction::Undo, 3, &[]);
                prop_assert!(users.is_subset(&lines([&tree(&scene.root)])));
            }
            Step::Restart => {
                scene.history =
                    History::new(&scene.folder.path().join("stores"), scene.root.clone(), "one".into());
                scene.history.store.collect(u64::MAX).unwrap();
            }
        }
    }
    Ok(())
}

fn check_merges(first: Vec<(PathBuf, Edit)>, steps: Vec<Step>) -> TestCaseResult {
    let (mut scene, mut serial) = (Scene::new(), 0);
    edit(&scene.root, &first, &mut serial);
    let copy = scene.make_copy();
    prop_assert_eq!(tree(&copy), tree(&scene.root));
    // The lines that neither side has removed.
    let mut live = lines([&tree(&copy)]);
    for step in steps {
        let project = tree(&scene.root);
        let mut edit_in = |folder: &Path, edits: &[(PathBuf, Edit)]| {
            let before = lines([&tree(folder)]);
            let first = serial;
            edit(folder, edits, &mut serial);
            let after = lines([&tree(folder)]);
            live.retain(|line| !before.contains(line) || after.contains(line));
            live.extend(after.range(first + 1..));
        };
        match step {
            Step::Agent(edits) => {
                scene.history.refresh().unwrap();
                scene.turn(|_| edit_in(&copy, &edits));
                prop_assert_eq!(&tree(&scene.root), &project);
            }
            Step::User(edits) => edit_in(&scene.root, &edits),
            // With no consent, whatever the user has edited since is skipped.
            Step::Reverse(direction, 2) => {
                let steps = Steps::Last(direction, 1);
                if scene.history.plan_reversal(&steps).unwrap().is_some_and(|reversal| !reversal.is_of_copy())
                {
                    reverse(&mut scene.history, direction, 1, &[]);
                }
            }
            Step::Apply => {
                apply(&mut scene.history, &EVERY_CONSENT);
                let review = scene.history.review(&[]).unwrap();
                prop_assert!(review.changes.is_empty(), "{:?}", review.changes);
            }
            Step::Reverse(..) => {
                if apply(&mut scene.history, &EVERY_CONSENT) {
                    let applied = tree(&scene.root);
                    reverse(&mut scene.history, Direction::Undo, 1, &[]).unwrap();
                    prop_assert_eq!(&tree(&scene.root), &project);
                    apply(&mut scene.history, &EVERY_CONSENT);
                    prop_assert_eq!(&tree(&scene.root), &applied);
                }
            }
            Step::Restart => {
                scene.history.release_copy();
                scene.history.store.collect(u64::MAX).unwrap();
                fs::remove_dir_all(&copy).unwrap();
                scene.make_copy();
            }
        }
        let project = tree(&scene.root);
        let kept = lines([&project, &tree(&copy)]);
        prop_assert!(live.is_subset(&kept), "lost {:?}", &live - &kept);
        for (path, (_, _, bytes)) in project {
            prop_assert!(
                !bytes.contains(&b'<') && !path.to_string_lossy().contains("conflict"),
                "{:?}",
                path
            );
        }
    }
    Ok(())
}

/// A redo with no consent, and its undo, take nothing from what a redo with every consent then brings.
fn check_partial_redo([first, work, overwritten, later]: [Vec<(PathBuf, Edit)>; 4]) -> TestCaseResult {
    let [direct, after_detour] = [false, true].map(|has_detour| {
        let (mut scene, mut serial) = (Scene::new(), 0);
        edit(&scene.root, &first, &mut serial);
        scene.turn(|root| edit(root, &work, &mut serial));
        edit(&scene.root, &overwritten, &mut serial);
        reverse(&mut scene.history, Direction::Undo, 1, &EVERY_CONSENT);
        edit(&scene.root, &later, &mut serial);
        if has_detour {
            reverse(&mut scene.history, Direction::Redo, 1, &[]);
            reverse(&mut scene.history, Direction::Undo, 1, &EVERY_CONSENT);
            scene.history.store.collect(u64::MAX).unwrap();
        }
        reverse(&mut scene.history, Direction::Redo, 1, &EVERY_CONSENT);
        tree(&scene.root)
    });
    prop_assert_eq!(lines([&direct]), lines([&after_detour]));
    Ok(())
}

/// The branch's edits are numbered like the agent's if `is_alike`, so that some of them are the same.
fn check_visit([first, work, branch]: [Vec<(PathBuf, Edit)>; 3], is_alike: bool) -> TestCaseResult {
    let mut scene = Scene::new();
    edit(&scene.root, &first, &mut 0);
    let copy = scene.make_copy();
    scene.turn(|_| edit(&copy, &work, &mut 100));
    let before = tree(&copy);
    edit(&scene.root, if is_alike { &work[..1] } else { &[] }, &mut 100);
    edit(&scene.root, &branch, &mut 200);
    scene.history.refresh().unwrap();
    fs::remove_dir_all(&scene.root).and_then(|()| fs::create_dir(&scene.root)).unwrap();
    edit(&scene.root, &first, &mut 0);
    scene.history.refresh().unwrap();
    let after = tree(&copy);
    prop_assert_eq!(lines([&before]).split_off(&100), lines([&after]).split_off(&100));
    Ok(())
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn each_undo_and_redo_is_exact_and_spares_the_users_edits(steps in steps()) {
        check_reversals(steps)?;
    }

    #[test]
    fn what_a_redo_leaves_out_is_offered_again(edits in [edits(), edits(), edits(), edits()]) {
        check_partial_redo(edits)?;
    }

    #[test]
    fn merges_and_applies_lose_no_line_of_either_side(first in edits(), steps in steps()) {
        check_merges(first, steps)?;
    }

    #[test]
    fn a_visit_to_another_branch_changes_none_of_the_work(edits in [edits(), edits(), edits()], is_alike: bool) {
        check_visit(edits, is_alike)?;
    }
}
