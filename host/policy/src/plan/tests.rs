//! Tables of what a sandbox gets, for a small machine that each case lays out in a temporary folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use pi_sbx_base::paths::canonical;
use pi_sbx_base::{Project, Unattended};

use super::{AccessPlan, HostFacts, Warning, plan};
use crate::audit::Audit;
use crate::store::PolicyStore;

const ALWAYS: &str = "home/.pi/agent/auth.json home/.ssh/id home/notes home/p/a";

struct Machine {
    _scratch: tempfile::TempDir,
    root: PathBuf,
}

impl Machine {
    /// `files` has words of the forms `path`, `path=content` and `path->target`. `@` stands for the root.
    fn with(files: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let machine = Self { root: canonical(scratch.path()), _scratch: scratch };
        for word in ALWAYS.split_whitespace().chain(files.split_whitespace()) {
            match word.split_once("->") {
                Some((name, target)) => {
                    symlink(machine.root.join(target), machine.make_parent(name)).unwrap()
                }
                None => {
                    let (name, content) = word.split_once('=').unwrap_or((word, ""));
                    machine.write(name, &content.replace('_', " "));
                }
            }
        }
        machine
    }

    fn make_parent(&self, name: &str) -> PathBuf {
        fs::create_dir_all(self.root.join(name).parent().unwrap()).unwrap();
        self.root.join(name)
    }

    fn write(&self, name: &str, content: &str) {
        fs::write(self.make_parent(name), content.replace('@', self.root.to_str().unwrap())).unwrap();
    }

    /// Plans with `filesystem` as that section of the user's file, and checks that nothing was written.
    fn plan(&self, workspace: &str, filesystem: &str) -> Result<AccessPlan, String> {
        self.write("home/.pi/agent/sandbox.json", &format!("{{filesystem: {{{filesystem}}}}}"));
        let (workspace, home) = (self.root.join(workspace), self.root.join("home"));
        let project = Project { cwd: workspace.clone(), workspace, agent_dir: home.join(".pi/agent"), home };
        let store = PolicyStore::new(
            &project,
            Audit::new(&project, "one".into(), Rc::new(Unattended { command: "pi-sbx" })),
        );
        let facts = HostFacts {
            approvals_file: store.approvals.file.clone(),
            home_symlinks: Vec::new(),
            search_path: ["home/tool/bin", "home"].map(|folder| self.root.join(folder)).into(),
            rustup_home: None,
            cache_home: None,
            own_tools: None,
            variables: Default::default(),
            project,
        };
        let before = self.listing();
        let planned = plan(&facts, &store.load().unwrap());
        assert_eq!(self.listing(), before, "planning wrote something");
        planned.map_err(|problem| problem.to_string())
    }

    fn listing(&self) -> String {
        String::from_utf8(Command::new("ls").arg("-AlR").arg(&self.root).output().unwrap().stdout).unwrap()
    }
}

/// `-` for nothing, `r` or `w`.
fn access(plan: &AccessPlan, path: &Path) -> char {
    let grants: Vec<_> = plan.grants.iter().filter(|grant| path.starts_with(&grant.path)).collect();
    if grants.is_empty() || plan.rules.read_denial(path).is_some() {
        '-'
    } else if grants.iter().any(|grant| grant.writable) && plan.rules.write_denial(path).is_none() {
        'w'
    } else {
        'r'
    }
}

#[test]
fn each_path_gets_the_access_that_the_rules_give_it() {
    let worktree = "home/p/.git=gitdir:_@/main/.git/worktrees/p main/.git/HEAD main/.git/worktrees/p/HEAD";
    let linked = format!("{worktree} main/.git/worktrees/p/gitdir=@/home/p/.git");
    for (what, files, workspace, filesystem, expected) in [
        (
            "the default",
            "",
            "home/p",
            "",
            "w:home/p/a r:home/p/.pi/x r:home/p/.git/hooks/x -:home/notes -:home/.ssh/id",
        ),
        ("git's own files", "home/p/.git/HEAD", "home/p", "", "w:home/p/.git/HEAD r:home/p/.git/config"),
        ("a submodule", "home/p/.git/modules/a/b/HEAD", "home/p", "", "r:home/p/.git/modules/a/b/config"),
        (
            "a subfolder",
            "home/p/.git/HEAD home/p/s/b",
            "home/p/s",
            "",
            "w:home/p/s/b r:home/p/a w:home/p/.git/HEAD",
        ),
        ("dotfiles are no project", "home/.git/HEAD", "home/p", "", "-:home/notes -:home/.git/HEAD"),
        (
            "a linked worktree",
            &linked,
            "home/p",
            "",
            "w:main/.git/HEAD r:main/.git/config r:main/.git/worktrees/p/gitdir",
        ),
        ("a planted .git", worktree, "home/p", "", "-:main/.git/HEAD"),
        (
            "a toolchain",
            "home/tool/bin/x home/tool/lib/y home/tool/key",
            "home/p",
            "",
            "r:home/tool/lib/y -:home/tool/key",
        ),
        (
            "home denied",
            "home/tool/bin/x",
            "home/p",
            "denyRead: ['~']",
            "w:home/p/a r:home/tool/bin/x -:home/notes",
        ),
        ("a toolchain denied", "home/tool/bin/x", "home/p", "denyRead: ['~/tool']", "-:home/tool/bin/x"),
        (
            "home allowed",
            "",
            "home/p",
            "allowRead: ['~']",
            "r:home/notes -:home/.ssh/id -:home/.pi/agent/auth.json",
        ),
        ("credentials by name", "", "home/p", "allowRead: ['~/.ssh']", "r:home/.ssh/id"),
        ("credentials by glob", "", "home/p", "allowRead: ['~/.s*']", "-:home/.ssh/id"),
        ("Pi's files by name", "", "home/p", "allowRead: ['~/.pi/agent']", "-:home/.pi/agent/auth.json"),
        ("a tie", "d/x", "home/p", "allowRead: ['@/d'], denyRead: ['@/d']", "-:d/x"),
        (
            "the specific rule",
            "d/in/x d/y",
            "home/p",
            "allowRead: ['@/d/in'], denyRead: ['@/d']",
            "r:d/in/x -:d/y",
        ),
        ("denyWrite wins", "d/in/x", "home/p", "allowWrite: ['@/d/in'], denyWrite: ['@/d']", "r:d/in/x"),
        ("a later match", "", "home/p", "denyRead: ['**/.env']", "-:home/p/new/.env w:home/p/.envrc"),
        (
            "**/ in a subfolder",
            "home/p/.git/HEAD home/p/s/b",
            "home/p/s",
            "denyRead: ['**/.env']",
            "-:home/p/.env",
        ),
        ("a denied symlink", "home/p/l->home/p/a", "home/p", "denyRead: ['l']", "-:home/p/a"),
        ("the user's symlink", "d/x home/l->d", "home/p", "allowWrite: ['~/l']", "w:d/x"),
        ("a planted symlink", "d/x home/p/l->d", "home/p", "allowWrite: ['l']", "-:d/x"),
        (
            "an unapproved file",
            "d/x home/p/.pi/sandbox.json={filesystem:{allowRead:['@/d'],denyRead:['a']}}",
            "home/p",
            "",
            "-:d/x -:home/p/a",
        ),
    ] {
        let machine = Machine::with(files);
        let plan = machine.plan(workspace, filesystem).unwrap();
        let paths = expected.split(' ').map(|word| &word[2..]);
        let found: Vec<_> =
            paths.map(|path| format!("{}:{path}", access(&plan, &machine.root.join(path)))).collect();
        assert_eq!(found.join(" "), expected, "{what}");
    }
}

#[test]
fn a_plan_that_would_expose_credentials_or_undo_a_denial_is_refused() {
    let outer = "home/p/.pi/sandbox.json={filesystem:{denyRead:['secret']}} home/p/secret/in/x";
    for (files, workspace, filesystem, cause) in [
        ("", "/", "", "the whole machine"),
        ("", "home", "", "would expose Pi's credentials"),
        ("", "home/p", "allowWrite: ['~']", "would expose Pi's credentials"),
        ("home/.pi/agent/pi-sbx->home/p", "home/p", "", "would expose Pi's credentials"),
        ("", "home/p", "denyRead: ['.']", "hides the workspace itself: the policy has denyRead \".\" ("),
        ("", "home/p", "denyRead: ['.']", "sandbox.json:1)"),
        ("", "/dev", "", "cannot share /dev."),
        (outer, "home/p/secret/in", "", "working directory is hidden"),
    ] {
        let refusal = Machine::with(files).plan(workspace, filesystem).err().unwrap_or_default();
        assert!(refusal.contains(cause), "{workspace} with {filesystem}: {refusal}");
    }
}

#[test]
fn a_socket_behind_a_planted_symlink_is_left_out_with_a_warning() {
    let machine = Machine::with("run/a run/b home/p/l->run/b");
    let plan = machine.plan("home/p", "}, network: {allowUnixSockets: ['@/run/a', 'l']").unwrap();
    assert_eq!(plan.sockets, [machine.root.join("run/a")]);
    assert!(
        matches!(&plan.warnings[..], [Warning::UntrustedSymlink { symlink, .. }] if symlink.ends_with("p/l"))
    );
}

#[test]
fn caches_are_kept_where_the_sandbox_cannot_redirect_them() {
    for (filesystem, expected) in [
        ("", Some("home/.cache/pi-sbx/projects")),
        ("allowWrite: ['~/.cache']", Some("home/.local/state/pi-sbx/projects")),
        ("allowWrite: ['~/.cache', '~/.local']", None),
    ] {
        let machine = Machine::with("home/.cache/x home/.local/x");
        let caches = machine.plan("home/p", filesystem).unwrap().caches;
        assert_eq!(
            caches.as_deref().and_then(Path::parent),
            expected.map(|path| machine.root.join(path)).as_deref()
        );
    }
}
