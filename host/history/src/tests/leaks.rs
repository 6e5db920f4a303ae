//! What must not get into a copy, and what must not get out of one without consent.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use super::{Scene, apply, tree, write};
use crate::Risk;

fn risky(scene: &mut Scene, risk: Risk) -> Vec<String> {
    scene
        .history
        .review(&[])
        .unwrap()
        .risks
        .remove(&risk)
        .into_iter()
        .flatten()
        .map(|path| path.to_string())
        .collect()
}

#[test]
fn what_a_hook_or_another_source_of_code_leads_to_is_code() {
    let mut scene = Scene::new();
    let root = scene.root.clone();
    for name in [
        ".git/HEAD",
        ".git/hooks/x.sample",
        "hook",
        "env",
        "absolute",
        "editor/plain",
        "deep",
        "sub/own",
        "other",
    ] {
        write(&root, name, "old");
    }
    write(&root, ".gitignore", "/.envrc\n");
    let links = [
        ("../../hook", ".git/hooks/pre-commit"),
        ("env", ".envrc"),
        ("editor", ".vscode"),
        ("../deep", "editor/link"),
        ("own", "sub/.envrc"),
    ];
    links.into_iter().for_each(|(target, link)| symlink(target, root.join(link)).unwrap());
    symlink(root.join("absolute"), root.join(".exrc")).unwrap();
    scene.history.settings.git_store = Some(root.join(".git"));
    let copy = scene.make_copy();
    let code = ["absolute", "deep", "editor/plain", "env", "hook", "sub/own"];
    code.iter().chain(&["other"]).for_each(|name| write(&copy, name, "new"));
    assert_eq!(risky(&mut scene, Risk::Code), code);
}

#[test]
fn a_move_to_a_place_that_needs_consent_counts_as_a_deletion() {
    let mut scene = Scene::new();
    (0..20).for_each(|number| write(&scene.root, &format!("src/{number}"), number.to_string()));
    let copy = scene.make_copy();
    fs::rename(copy.join("src"), copy.join("lib")).unwrap();
    assert_eq!(risky(&mut scene, Risk::Deletion).len(), 0);
    fs::rename(copy.join("lib"), copy.join(".vscode")).unwrap();
    assert_eq!(risky(&mut scene, Risk::Deletion).len(), 20);
    assert!(!apply(&mut scene.history, &[]));
}

#[test]
fn an_ignored_file_stays_out_after_its_rule_has_gone_and_the_copy_is_rebuilt() {
    let mut scene = Scene::new();
    for name in [".env", "local/wanted", "local/other"] {
        write(&scene.root, name, "secret");
    }
    write(&scene.root, ".gitignore", ".env\nlocal\n");
    scene.history.settings.includes = "local/wanted\n".into();
    let copy = scene.make_copy();
    write(&copy, ".gitignore", "");
    apply(&mut scene.history, &[]);
    fs::remove_dir_all(&copy).unwrap();
    scene.turn(|_| ());
    assert_eq!(
        Vec::from_iter(tree(&copy).keys().map(|path| path.to_str().unwrap())),
        [".gitignore", "local", "local/wanted"]
    );
}

#[test]
fn each_of_gits_ignore_files_counts_and_one_that_is_too_large_lets_nothing_through() {
    let mut scene = Scene::new();
    let (root, store) = (scene.root.clone(), scene.folder.path().join("main.git"));
    write(&store, "info/exclude", "by-exclude");
    write(&store, "config", "[core]\nexcludesFile = ../named\n");
    write(scene.folder.path(), "named", "by-config");
    ["by-exclude", "by-config", "plain", "large/secret"].into_iter().for_each(|name| write(&root, name, ""));
    File::create(root.join("large/.gitignore")).unwrap().set_len(2 << 20).unwrap();
    scene.history.settings.git_store = Some(store);
    assert_eq!(
        Vec::from_iter(tree(&scene.make_copy()).keys().map(|path| path.to_str().unwrap())),
        ["large", "plain"]
    );
}

#[test]
fn hooks_that_any_configuration_of_any_repository_names_are_code() {
    let mut scene = Scene::new();
    write(&scene.root, ".git/config", "[include]\npath = ../shared\n");
    write(&scene.root, "shared", "[core]\nhooksPath = included\n");
    write(&scene.root, ".git/config.worktree", "[core]\nhooksPath = own\n");
    write(&scene.root, "part/.git/config", "[core]\nhooksPath = nested\n");
    let copy = scene.make_copy();
    let code = ["included/hook", "own/hook", "part/nested/hook", "shared"];
    code.iter().chain(&["nested/other"]).for_each(|name| write(&copy, name, "new"));
    assert_eq!(risky(&mut scene, Risk::Code), code);
}

#[test]
fn a_file_that_is_ignored_until_an_apply_stays_out() {
    let mut scene = Scene::new();
    write(&scene.root, ".gitignore", ".env\n");
    let copy = scene.make_copy();
    write(&copy, ".gitignore", "");
    write(&scene.root, ".env", "secret");
    apply(&mut scene.history, &[]);
    scene.history.refresh().unwrap();
    assert!(!copy.join(".env").exists());
}
