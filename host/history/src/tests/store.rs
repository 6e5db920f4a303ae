//! The store's limits, its format, and what a killed process leaves in it.

use std::fs;

use pi_sbx_tree::{Care, Folder};

use super::{COPY, EVERY_CONSENT, Scene, apply, reverse, tree, write};
use crate::store::{Journal, Outcome};
use crate::{Direction, clean, survey};

fn stored_bytes(scene: &Scene) -> u64 {
    scene.history.store.packs.files().iter().map(|(_, bytes)| bytes).sum()
}

#[test]
fn a_change_that_is_cut_off_at_any_point_is_finished_and_spares_later_edits() {
    for made in 0..=6 {
        let mut scene = Scene::new();
        for name in ["a", "b/c", "d", "edited"] {
            write(&scene.root, name, "old");
        }
        scene.turn(|root| {
            fs::remove_dir_all(root.join("b")).and_then(|()| fs::remove_file(root.join("d"))).unwrap();
            ["a", "b", "d/e", "edited"].into_iter().for_each(|name| write(root, name, "new"));
        });
        let mut expected = tree(&scene.root);
        let (_, preview) = reverse(&mut scene.history, Direction::Undo, 1, &[]).unwrap();

        // The order in which the writer goes: removals, folders, files.
        let mut steps: Vec<_> = preview.changes.into_iter().map(pi_sbx_tree::Change::reversed).collect();
        steps.sort_by_key(|change| {
            ["b/c", "d", "a", "b", "d/e", "edited"].iter().position(|name| change.path.to_string() == *name)
        });
        let store = &scene.history.store;
        for step in steps.chunks(1).take(made) {
            pi_sbx_tree::write(&Folder::open(&scene.root).unwrap(), step, &store.packs, Care::Strict)
                .unwrap();
        }
        let undone = store.read().unwrap().turns[0].undone.unwrap();
        let files = crate::store::Span { from: undone.to, to: undone.from };
        let journal = Journal { what: "a redo".into(), files, outcome: Outcome::default() };
        scene.history.update(|ledger| Ok(ledger.journal.replace(journal))).unwrap();
        write(&scene.root, "edited", "the user's");
        expected.get_mut(std::path::Path::new("edited")).unwrap().2 = b"the user's".into();

        let mut next = scene.other();
        next.recover().unwrap();
        assert_eq!(tree(&scene.root), expected, "after {made} changes");
        assert!(next.take_notices()[0].contains("cut off during a redo"));
    }
}

#[test]
fn the_oldest_turns_go_when_the_store_is_full_and_those_past_their_age() {
    let mut scene = Scene::new();
    scene.history.settings.max_bytes = 1 << 20;
    for number in 0..20 {
        scene.turn(|root| write(root, "data", vec![number; 200 << 10]));
        scene.history.collect();
        assert!(stored_bytes(&scene) <= 1 << 20);
    }
    let (turns, _) = reverse(&mut scene.history, Direction::Undo, 20, &[]).unwrap();
    assert!((2..5).contains(&turns), "{turns}");
    assert_eq!(fs::read(scene.root.join("data")).unwrap(), vec![19 - turns as u8; 200 << 10]);

    let mut ledger = scene.history.store.read().unwrap();
    ledger.turns.iter_mut().for_each(|turn| turn.stepped_at -= 31 * 86_400);
    (ledger.used_at, ledger.collected_at) = (0, 0);
    scene.history.store.write(&ledger, false).unwrap();
    scene.history.collect();
    assert_eq!((stored_bytes(&scene), scene.history.has_records()), (0, false));
}

#[test]
fn cleaning_keeps_a_running_turn_and_unapplied_work_and_nothing_else() {
    let mut scene = Scene::new();
    let clean_all = |scene: &Scene| {
        for kept in survey(&scene.folder.path().join("stores")) {
            assert!(clean(&kept.unwrap()).unwrap());
        }
    };
    write(&scene.root, "a", "one");
    scene.history.begin_turn(true).unwrap();
    fs::remove_file(scene.root.join("a")).unwrap();
    clean_all(&scene);
    scene.history.end_turn("rm".into(), None).unwrap();
    reverse(&mut scene.other(), Direction::Undo, 1, &[]).unwrap();
    assert_eq!(fs::read(scene.root.join("a")).unwrap(), b"one");

    let copy = scene.make_copy();
    write(&copy, "a", "two");
    scene.history.release_copy();
    clean_all(&scene);
    scene.history.hold_stored_copy(COPY).unwrap();
    apply(&mut scene.history, &EVERY_CONSENT);
    assert_eq!(fs::read(scene.root.join("a")).unwrap(), b"two");

    scene.history.release_copy();
    clean_all(&scene);
    assert_eq!((stored_bytes(&scene), copy.exists()), (0, false));
}

#[test]
fn damaged_content_is_never_written_and_a_short_pack_is_stored_anew() {
    let mut scene = Scene::new();
    write(&scene.root, "a", "the first text");
    scene.turn(|root| write(root, "a", "the second text"));
    for (pack, _) in scene.history.store.packs.files() {
        let mut bytes = fs::read(&pack).unwrap();
        if let Some(at) = memchr::memmem::find(&bytes, b"first") {
            bytes[at] = b'F';
        }
        fs::write(pack, bytes).unwrap();
    }
    let reversal = scene.history.plan_reversal(&crate::Steps::Last(Direction::Undo, 1)).unwrap().unwrap();
    let problem =
        scene.history.reverse(&reversal, &scene.history.preview(&reversal, &[]), String::new()).unwrap_err();
    assert!(
        problem.summary().contains("a: its content in pi-sbx's store is missing or damaged"),
        "{problem}"
    );
    assert_eq!(
        tree(&scene.root).into_values().map(|(_, _, bytes)| bytes).collect::<Vec<_>>(),
        [b"the second text"]
    );

    scene.history.store.packs.files().into_iter().for_each(|(pack, _)| fs::write(pack, "").unwrap());
    scene.history = scene.other();
    scene.turn(|root| write(root, "a", "the third text"));
    reverse(&mut scene.history, Direction::Undo, 1, &[]).unwrap();
    assert_eq!(fs::read(scene.root.join("a")).unwrap(), b"the second text");
}

#[test]
fn a_store_of_a_later_version_is_left_alone() {
    let mut scene = Scene::new();
    scene.turn(|root| write(root, "a", "one"));
    fs::write(scene.history.store.folder.join("history.json"), r#"{"version":2}"#).unwrap();
    let before = tree(&scene.history.store.folder);
    assert!(scene.history.begin_turn(true).unwrap_err().summary().contains("is from a later pi-sbx"));
    scene.history.collect();
    assert_eq!(tree(&scene.history.store.folder), before);
}

#[test]
fn a_file_that_a_checkpoint_had_no_room_for_is_not_taken_for_the_turns() {
    let mut scene = Scene::new();
    scene.history.settings.max_bytes = 4000;
    write(&scene.root, "a", "one");
    scene.history.warm_up().unwrap();
    write(&scene.root, "large", [0; 2000]);
    write(&scene.root, "notes", "the user's");
    scene.turn(|root| fs::remove_file(root.join("large")).map(|()| write(root, "a", "two")).unwrap());
    assert!(scene.history.take_notices()[0].contains("new files are not covered"));
    reverse(&mut scene.history, Direction::Undo, 1, &EVERY_CONSENT).unwrap();
    assert_eq!(
        ["a", "notes"].map(|name| fs::read_to_string(scene.root.join(name)).unwrap()),
        ["one", "the user's"]
    );
}
