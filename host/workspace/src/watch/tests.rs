use std::process::Command;

use super::*;

/// Runs `before` in a new repository, starts to watch, runs `after`, and returns what is reported.
fn reported(before: &str, after: &str) -> Vec<String> {
    let scratch = tempfile::tempdir().unwrap();
    let root = canonical(scratch.path());
    let cwd = root.join("project");
    let shell = |script: &str| {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&root)
            .envs([("GIT_CONFIG_GLOBAL", root.join("gitconfig")), ("GIT_CONFIG_NOSYSTEM", "1".into())])
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    };
    shell(&format!(
        "printf '[user]\\nname=t\\nemail=t@example.com\\n[protocol \"file\"]\\nallow=always\\n' >gitconfig
         git init -q -b main other; git -C other commit -q --allow-empty -m one; git init -q --bare remote
         git init -q -b main project; cd project; git commit -q --allow-empty -m one
         git remote add origin ../remote; {before}"
    ));
    let mut watch = Watch {
        cwd: cwd.clone(),
        package_dir: cwd.join("pi-sbx"),
        writable: Vec::new(),
        seen: Snapshot::new(),
    };
    watch.add_folders(vec![cwd.clone()]);
    shell(&format!("cd project; {after}"));
    // Connecting to a second sandbox must not hide what the first one did.
    watch.add_folders(vec![root.join("elsewhere")]);
    let changes = watch.changes();
    assert!(watch.changes().is_empty(), "a change is reported once");
    changes.iter().map(|path| path.strip_prefix(&cwd).unwrap().display().to_string()).collect()
}

#[test]
fn ordinary_work_is_not_reported() {
    let work = "echo a >a; git add a; git commit -qm two; git switch -qc topic; git push -qu origin topic
                git config user.name u; git branch -m renamed; git stash -q; git gc -q; git worktree add -q ../tree main";
    assert_eq!(reported(":", work), [""; 0]);
    assert_eq!(reported("rm -rf .git", "git init -q; : >.git/hooks/own.sample"), [""; 0]);
}

#[test]
fn each_way_to_give_git_a_command_is_reported() {
    let submodule = "git submodule -q add ../other libs/sub";
    for (before, after, expected) in [
        (":", "echo x >.git/hooks/pre-commit", vec![".git/hooks/pre-commit"]),
        (":", "git config core.fsmonitor x", vec![".git/config"]),
        (":", "echo '[not valid' >>.git/config", vec![".git/config"]),
        (":", "printf '[core]\\npager=x' >.git/config.worktree", vec![".git/config.worktree"]),
        (
            ":",
            "mkdir c; echo '[a]b' >c/config; echo ../c >.git/commondir",
            vec![".git/commondir", "c/config"],
        ),
        (
            "git config core.hooksPath 'my hooks'",
            "mkdir 'my hooks'; : >'my hooks/pre-push'",
            vec!["my hooks/pre-push"],
        ),
        (
            "git config core.hooksPath hk; mkdir hk; printf '\\r\\r\\n' >>.git/config",
            ": >hk/pre-push",
            vec!["hk/pre-push"],
        ),
        (
            "printf 'stray=1\\n[core]hooksPath=hk' >more; git config include.path ../more; mkdir hk",
            ": >hk/pre-push",
            vec!["hk/pre-push"],
        ),
        ("printf '\\r[a]b=c d' >.git/config", "printf '\\r[a]b=c\\rd' >.git/config", vec![".git/config"]),
        ("git config include.path ../shared.cfg", "echo '[core]pager=x' >shared.cfg", vec!["shared.cfg"]),
        (": >real; ln -s ../../real .git/hooks/pre-push", "echo x >real", vec![".git/hooks/pre-push"]),
        (
            submodule,
            ": >.git/modules/libs/sub/hooks/post-checkout",
            vec![".git/modules/libs/sub/hooks/post-checkout"],
        ),
        (submodule, "git -C libs/sub config core.pager x", vec![".git/modules/libs/sub/config"]),
        (submodule, "echo 'gitdir: ../../nowhere' >libs/sub/.git", vec!["libs/sub/.git"]),
        (
            "rm -r .git",
            "mkdir refs objects; echo 'ref: refs/heads/a' >HEAD; echo '[core]pager=x' >config",
            vec!["config"],
        ),
    ] {
        assert_eq!(reported(before, after), expected, "{after}");
    }
}

#[test]
fn files_that_pi_a_shell_or_an_editor_runs_are_reported() {
    let after = "mkdir -p .pi/extensions .vscode pi-sbx/extension src; rm .envrc
                 touch .pi/extensions/x.ts .vscode/tasks.json .mcp.json pi-sbx/extension/index.ts src/main.rs";
    let expected =
        [".envrc", ".mcp.json", ".pi/extensions/x.ts", ".vscode/tasks.json", "pi-sbx/extension/index.ts"];
    assert_eq!(reported("touch .envrc", after), expected);
}

#[test]
fn pipes_loops_and_links_to_the_whole_disk_do_not_hold_the_check() {
    let after = "rm .git/config; mkfifo .git/config; mkdir .pi; ln -s . .pi/loop; ln -s / .pi/all; echo . >.git/commondir";
    assert_eq!(reported(":", after), [".git/commondir", ".git/config", ".pi/all", ".pi/loop"]);
}

#[test]
fn a_long_header_is_not_copied_for_each_of_its_settings() {
    let after = "{ printf '[a \"%400000s\"]\\n' a; yes b | head -n 200000; } | tee .gitmodules >>.git/config";
    assert_eq!(reported(":", after), [".git/config", ".gitmodules"]);
}
