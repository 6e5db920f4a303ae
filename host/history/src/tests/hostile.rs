//! A copy's program in the sandbox says what it likes. These scripts spell its answers out, so that they can
//! say what the worker's encoder cannot.

use std::fs;
use std::io::{self, Cursor, Read};

use pi_sbx_base::Problem;
use pi_sbx_tree::wire::{self, Opened, Refusal};
use pi_sbx_tree::{Digest, Entry};

use super::{COPY, EVERY_CONSENT, Scene, apply, tree, write};
use crate::{Held, Risk};

fn encoded(value: impl bincode::Encode) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::send(&mut bytes, value).unwrap();
    bytes
}

fn ok(value: impl bincode::Encode) -> Vec<u8> {
    encoded(Ok::<_, Refusal>(value))
}

fn scanned(entries: &[(&str, Entry)]) -> Vec<u8> {
    let delta: Vec<_> = entries.iter().map(|(path, entry)| (path.as_bytes(), Some(entry))).collect();
    [ok(TOKEN), encoded(delta)].concat()
}

/// Its content is in the store already, since the project has it.
fn known_file() -> Entry {
    Entry::File { mode: 0o6777, size: 4, digest: Digest::of(b"one\n") }
}

const TOKEN: &str = "token";
const FOLDER: Entry = Entry::Folder { mode: 0o777 };

/// A scene whose copy is made as usual, and then gives these answers.
fn scene_with(answers: impl Read + Send + 'static) -> Scene {
    let mut scene = Scene::new();
    write(&scene.root, "a.txt", "one\n");
    write(&scene.root, ".gitignore", ".env\n");
    write(&scene.root, ".env", "secret\n");
    let making =
        [ok(Opened { home: 0, token: String::new() }), scanned(&[]), ok(0_u64), ok(()), ok(())].concat();
    let mut output = Some(Cursor::new(making).chain(answers));
    let start =
        move || Ok((Box::new(output.take().ok_or(io::ErrorKind::NotFound)?) as _, Box::new(io::sink()) as _));
    scene.history.hold_copy(COPY).unwrap();
    scene.history.place_in_sandbox(start, &["/far".into()], &[]).unwrap();
    scene.history.attach("ssh:far".into(), None).unwrap();
    scene.history.change_record(|copy| copy.token = TOKEN.into()).unwrap();
    scene
}

fn refusal_of(answers: impl Read + Send + 'static) -> Problem {
    let mut scene = scene_with(answers);
    let before = tree(&scene.root);
    let problem = scene.history.review(&[]).err().expect("it is refused");
    assert_eq!(tree(&scene.root), before);
    assert!(scene.history.store.packs.files().iter().map(|(_, bytes)| bytes).sum::<u64>() < 1 << 20);
    problem
}

#[test]
fn a_path_that_leaves_the_tree_is_refused() {
    let deep = "a/".repeat(200) + "a";
    for path in
        ["..", "../x", "a/../../x", "/etc/passwd", "a//b", "./a", "a/", "", "a\0b", &deep, &"x".repeat(5000)]
    {
        let problem = refusal_of(Cursor::new(scanned(&[(path, known_file())])));
        assert!(problem.summary().contains("a path that is not allowed"), "{path}: {problem}");
    }
}

#[test]
fn a_manifest_that_is_no_tree_is_refused() {
    let link = |target: &str| Entry::Link(target.as_bytes().into());
    for entries in [
        vec![("out", link("/tmp")), ("out/x", known_file())],
        vec![("a.txt/x", known_file())],
        vec![("missing/x", known_file())],
        vec![("empty", link(""))],
        vec![("nul", link("a\0b"))],
        vec![("typed", Entry::Folder { mode: 0o60000 })],
    ] {
        let problem = refusal_of(Cursor::new(scanned(&entries)));
        assert!(problem.summary().contains("an entry that no folder can have"), "{entries:?}: {problem}");
    }
}

#[test]
fn endless_content_and_endless_lists_are_cut_off() {
    let file = |size, name: &str| Entry::File { mode: 0o644, size, digest: Digest::of(name.as_bytes()) };
    let huge = scanned(&[("huge", file(u64::MAX, ""))]);
    assert!(refusal_of(Cursor::new(huge).chain(io::repeat(0))).summary().contains("over the limit"));

    let names: Vec<_> = (0..30).map(|number| number.to_string()).collect();
    let many: Vec<_> = names.iter().map(|name| (name.as_str(), file(100 << 20, name))).collect();
    assert!(
        refusal_of(Cursor::new(scanned(&many)).chain(io::repeat(0))).summary().contains("over the limit")
    );

    let lie = scanned(&[("b.txt", file(5, "one\n"))]);
    assert!(refusal_of(Cursor::new(lie)).summary().contains("a size that does not fit"));

    // Read as an item, ones are the path "\x01" and a file.
    let endless = Cursor::new([ok(TOKEN), encoded(u64::MAX)].concat()).chain(io::repeat(1));
    assert!(refusal_of(endless).summary().contains("too many paths"));
}

#[test]
fn a_file_that_was_not_offered_is_not_sent() {
    let asks_for_known = [scanned(&[]), ok(1_u64), encoded(Digest::of(b"one\n"))].concat();
    let mut scene = scene_with(Cursor::new(asks_for_known));
    write(&scene.root, "b.txt", "two\n");
    assert!(scene.history.refresh().unwrap_err().summary().contains("a file that was not offered"));
}

#[test]
fn names_like_git_and_ignored_files_stay_in_the_copy_and_code_and_links_need_consent() {
    let like_git = [".GIT", ".git.", ".git ", "GIT~1", ".g\u{200c}it", ".git::$INDEX_ALLOCATION"];
    let mut entries = vec![
        (".git", FOLDER),
        (".git/config", known_file()),
        (".env", known_file()),
        ("b.txt", known_file()),
    ];
    entries.extend(like_git.map(|name| (name, known_file())));
    let link = |target: &str| Entry::Link(target.as_bytes().into());
    let links = [
        ("up", link("..")),
        ("abs", link("/etc")),
        ("via", link("up/x")),
        ("sly", link("here/..")),
        ("git", link(".git")),
    ];
    let code = [
        (".ENVRC", known_file()),
        (".claude", link("b.txt")),
        ("HEAD", known_file()),
        ("config", known_file()),
    ];
    entries.extend(links.iter().chain(&code).cloned().chain([("here", link("."))]));
    let mut scene = scene_with(Cursor::new([scanned(&entries), scanned(&[])].concat()));

    let review = scene.history.review(&[]).unwrap();
    let held = |why| review.held.iter().filter(|(held, _)| *held == why).count();
    assert_eq!((held(Held::LikeGit), held(Held::Occupied)), (like_git.len(), 1));
    let risky = |risk| review.risks[&risk].iter().map(ToString::to_string).collect::<Vec<_>>();
    assert_eq!(risky(Risk::Link), ["abs", "git", "sly", "up", "via"]);
    assert_eq!(risky(Risk::Code), [".ENVRC", ".claude", "HEAD", "b.txt", "config"]);

    assert!(apply(&mut scene.history, &[]));
    assert_eq!(
        Vec::from_iter(tree(&scene.root).keys().map(|path| path.to_str().unwrap())),
        [".env", ".gitignore", "a.txt", "here"]
    );
    assert_eq!(fs::read_to_string(scene.root.join(".env")).unwrap(), "secret\n");
}

#[test]
fn names_that_collide_reach_nothing_outside_and_replace_no_file() {
    let outside = tempfile::tempdir().unwrap();
    let link = Entry::Link(outside.path().as_os_str().as_encoded_bytes().into());
    let other = Entry::Link(b"b"[..].into());
    // Of two entries for one path, the later counts.
    let entries = [("D", link.clone()), ("d", link), ("d", FOLDER), ("d/x", known_file()), ("A.TXT", other)];
    let mut scene = scene_with(Cursor::new(scanned(&entries)));
    let review = scene.history.review(&[]).unwrap();
    let is_applied = scene.history.apply(&review, &review.result(&EVERY_CONSENT)).is_ok();
    let ignores_case = scene.root.join(".GITIGNORE").exists();
    assert_eq!([is_applied, scene.root.join("d/x").is_file()], [!ignores_case; 2]);
    assert_eq!(
        (tree(outside.path()).len(), fs::read(scene.root.join("a.txt")).unwrap()),
        (0, b"one\n".into())
    );
}

#[test]
fn of_a_mode_only_the_executable_bit_is_applied() {
    let mut scene = scene_with(Cursor::new(scanned(&[("d", FOLDER), ("d/b.txt", known_file())])));
    apply(&mut scene.history, &EVERY_CONSENT);
    fs::create_dir(scene.root.join("usual")).unwrap();
    let tree = tree(&scene.root);
    let mode = |name: &str| tree[std::path::Path::new(name)].1;
    assert_eq!([mode("d"), mode("d/b.txt")], [mode("usual"); 2]);
}

#[test]
fn a_folder_that_becomes_a_symlink_after_the_question_leads_nowhere() {
    let mut scene = Scene::new();
    write(&scene.root, "src/a.txt", "one\n");
    write(scene.folder.path(), "outside/a.txt", "one\n");
    let copy = scene.make_copy();
    write(&copy, "src/a.txt", "two\n");
    write(&copy, "src/b.txt", "new\n");
    let (review, outside) = (scene.history.review(&[]).unwrap(), scene.folder.path().join("outside"));
    let before = tree(&outside);
    fs::remove_dir_all(scene.root.join("src")).unwrap();
    std::os::unix::fs::symlink(&outside, scene.root.join("src")).unwrap();
    let problem = scene.history.apply(&review, &review.result(&[])).unwrap_err();
    assert!(problem.summary().contains("src/a.txt has changed since the question"), "{problem}");
    assert_eq!(tree(&outside), before);
}
