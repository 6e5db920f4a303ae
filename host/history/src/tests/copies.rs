//! A copy's work stays its own, and the user's stays the user's, whatever is undone and redone.

use std::fs;
use std::path::{Path, PathBuf};

use super::{EVERY_CONSENT, Scene, apply, reverse, tree, write};
use crate::Direction::{Redo, Undo};
use crate::{Held, Risk};

const TEXT: &str = "1\n2\n3\n4\n";

/// The agent has changed the first line of `a`, and `b`.
fn after_a_turn() -> (Scene, PathBuf) {
    let mut scene = Scene::new();
    ["a", "b"].into_iter().for_each(|name| write(&scene.root, name, TEXT));
    let copy = scene.make_copy();
    scene.turn(|_| ["a", "b"].into_iter().for_each(|name| replace(&copy, name, "1", "agent")));
    (scene, copy)
}

fn read(root: &Path, name: &str) -> String {
    fs::read_to_string(root.join(name)).unwrap()
}

fn replace(root: &Path, name: &str, old: &str, new: &str) {
    write(root, name, read(root, name).replace(old, new));
}

fn assert_only_the_agents_line_is_applied(mut scene: Scene, last_line: &str) {
    scene.history.refresh().unwrap();
    apply(&mut scene.history, &EVERY_CONSENT);
    assert_eq!(read(&scene.root, "a"), format!("agent\n2\n3\n{last_line}\n"));
}

#[test]
fn what_a_redo_of_an_apply_skips_stays_unapplied() {
    let (mut scene, _) = after_a_turn();
    apply(&mut scene.history, &[]);
    reverse(&mut scene.history, Undo, 1, &[]);
    replace(&scene.root, "a", "4", "mine");
    [Redo, Undo, Redo]
        .into_iter()
        .for_each(|direction| _ = reverse(&mut scene.history, direction, 1, &[]).unwrap());
    assert_only_the_agents_line_is_applied(scene, "mine");
}

#[test]
fn an_edit_that_the_user_takes_back_after_undoing_an_apply_stays_away() {
    let (mut scene, _) = after_a_turn();
    replace(&scene.root, "a", "4", "debug");
    apply(&mut scene.history, &[]);
    scene.history.refresh().unwrap();
    reverse(&mut scene.history, Undo, 1, &[]);
    replace(&scene.root, "a", "debug", "4");
    assert_only_the_agents_line_is_applied(scene, "4");
}

#[test]
fn an_edit_that_the_user_takes_back_before_a_redo_in_the_copy_stays_away() {
    let (mut scene, _) = after_a_turn();
    replace(&scene.root, "a", "4", "debug");
    scene.history.refresh().unwrap();
    reverse(&mut scene.history, Undo, 1, &[Risk::Overwrite]);
    replace(&scene.root, "a", "debug", "4");
    scene.history.refresh().unwrap();
    reverse(&mut scene.history, Redo, 1, &[]);
    assert_only_the_agents_line_is_applied(scene, "4");
}

#[test]
fn undoing_the_turn_ends_its_conflict() {
    let (mut scene, copy) = after_a_turn();
    write(&scene.root, "a", "\0mine");
    assert_eq!(scene.history.refresh().unwrap().len(), 1);
    reverse(&mut scene.history, Undo, 1, &[]);
    scene.history.refresh().unwrap();
    assert_eq!(tree(&copy), tree(&scene.root));
}

#[test]
fn files_that_vanish_between_turns_come_back() {
    let (mut scene, copy) = after_a_turn();
    let before = tree(&copy);
    fs::remove_dir_all(&copy).and_then(|()| fs::create_dir(&copy)).unwrap();
    scene.turn(|_| ());
    assert_eq!(tree(&copy), before);

    fs::remove_file(copy.join("a")).unwrap();
    scene.turn(|_| ());
    assert!(scene.history.take_notices()[0].contains("deleted between turns"));
    reverse(&mut scene.history, Undo, 1, &[]);
    assert_eq!(tree(&copy), before);
}

#[test]
fn a_copy_over_the_limits_is_not_taken_for_one_with_no_work() {
    let (mut scene, copy) = after_a_turn();
    apply(&mut scene.history, &[]);
    scene.history.settings.max_bytes = 4000;
    scene.turn(|_| write(&copy, "large", [0; 2000]));
    assert!(scene.history.review(&[]).unwrap().is_partial);
    assert!(scene.history.unapplied().unwrap_err().summary().contains("over the limits"));
    scene.history.release_copy();
    scene.history.store.collect(0).unwrap();
    assert!(copy.join("large").exists());
}

/// The project goes to a branch that conflicts with both files, and then back.
fn after_a_visit_to_a_branch() -> (Scene, PathBuf) {
    let (mut scene, copy) = after_a_turn();
    replace(&scene.root, "a", "1", "branch");
    fs::remove_file(scene.root.join("b")).unwrap();
    assert_eq!(scene.history.refresh().unwrap().len(), 2);
    write(&scene.root, "c", "");
    assert_eq!(scene.history.refresh().unwrap(), []);
    scene.history.store.collect(u64::MAX).unwrap();
    ["a", "b"].into_iter().for_each(|name| write(&scene.root, name, TEXT));
    (scene, copy)
}

#[test]
fn a_conflict_ends_when_the_user_takes_their_change_back() {
    for is_merged_first in [true, false] {
        let (mut scene, copy) = after_a_visit_to_a_branch();
        if is_merged_first {
            assert_eq!(scene.history.refresh().unwrap(), []);
        }
        assert!(scene.history.review(&[]).unwrap().held.is_empty());
        apply(&mut scene.history, &[]);
        assert_eq!(scene.history.unapplied().unwrap(), []);
        scene.history.refresh().unwrap();
        assert_eq!(tree(&copy), tree(&scene.root));
        for name in ["a", "b"] {
            assert_eq!(read(&copy, name), "agent\n2\n3\n4\n");
        }
    }
}

#[test]
fn a_conflict_follows_the_project_also_after_the_agents_other_edits() {
    let (mut scene, copy) = after_a_visit_to_a_branch();
    scene.turn(|_| ["a", "b"].into_iter().for_each(|name| replace(&copy, name, "4", "more")));
    replace(&scene.root, "a", "1", "third");
    scene.history.refresh().unwrap();
    assert_eq!(
        read(&copy, "a"),
        "<<<<<<< the copy\nagent\n=======\nthird\n>>>>>>> the project\n2\n3\nmore\n"
    );
    assert_eq!(read(&copy, "b"), "agent\n2\n3\nmore\n");
    assert!(!copy.join("b.sbx-conflict").exists());
}

#[test]
fn a_resolved_conflict_stays_resolved() {
    let (mut scene, copy) = after_a_turn();
    replace(&scene.root, "a", "1", "mine");
    fs::remove_file(scene.root.join("b")).unwrap();
    scene.history.refresh().unwrap();
    scene.turn(|_| {
        write(&copy, "a", "agent\n2\n3\n4\n");
        fs::remove_file(copy.join("b.sbx-conflict")).unwrap();
    });
    write(&scene.root, "c", "");
    assert_eq!(scene.history.refresh().unwrap(), []);
    apply(&mut scene.history, &[]);
    assert_eq!(["a", "b"].map(|name| read(&scene.root, name)), ["agent\n2\n3\n4\n"; 2]);
}

#[test]
fn work_that_a_branch_has_too_returns_with_the_user_and_can_be_gone_on_from() {
    let (mut scene, copy) = after_a_turn();
    ["a", "b"].into_iter().for_each(|name| replace(&scene.root, name, "1", "agent"));
    scene.history.refresh().unwrap();
    write(&scene.root, "a", TEXT);
    replace(&scene.root, "b", "agent", "further");
    assert_eq!(scene.history.refresh().unwrap(), []);
    assert_eq!(["a", "b"].map(|name| read(&copy, name)), ["agent\n2\n3\n4\n", "further\n2\n3\n4\n"]);
}

#[test]
fn redoing_the_turn_brings_its_conflict_back() {
    let (mut scene, _) = after_a_turn();
    write(&scene.root, "a", "\0mine");
    fs::remove_file(scene.root.join("b")).unwrap();
    for direction in [Undo, Redo] {
        scene.history.refresh().unwrap();
        reverse(&mut scene.history, direction, 1, &EVERY_CONSENT).unwrap();
    }
    assert!(!apply(&mut scene.history, &EVERY_CONSENT));
    assert_eq!(scene.history.refresh().unwrap().len(), 2);
}

#[test]
fn a_move_is_not_applied_by_half() {
    let (mut scene, copy) = after_a_turn();
    apply(&mut scene.history, &[]);
    scene.turn(|_| fs::rename(copy.join("a"), copy.join(".GIT")).unwrap());
    assert!(!apply(&mut scene.history, &EVERY_CONSENT));
    let held = scene.history.review(&[]).unwrap().held;
    assert_eq!(held.into_iter().map(|(held, _)| held).collect::<Vec<_>>(), [Held::LikeGit, Held::Moved]);
}

#[test]
fn taking_back_the_users_newer_work_does_not_count_as_reviewed() {
    let (mut scene, copy) = after_a_turn();
    write(&scene.root, "c", TEXT);
    let review = scene.history.review(&[]).unwrap();
    scene.history.show(&review).unwrap();
    assert_eq!(scene.history.review(&[]).unwrap().unreviewed, []);
    ["a", "c"].into_iter().for_each(|name| replace(&scene.root, name, "4", "mine"));
    write(&scene.root, "notes", "mine");
    scene.history.refresh().unwrap();
    scene.turn(|_| {
        ["a", "c"].into_iter().for_each(|name| replace(&copy, name, "mine", "4"));
        fs::remove_file(copy.join("notes")).unwrap();
    });
    let unreviewed = scene.history.review(&[]).unwrap().unreviewed;
    assert_eq!(unreviewed.iter().map(ToString::to_string).collect::<Vec<_>>(), ["a", "c", "notes"]);
}
