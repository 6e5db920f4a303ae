//! Tables of the mounts that a plan becomes. Neither step needs bubblewrap, or writes anything.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use pi_sbx_base::paths::canonical;
use pi_sbx_policy::AccessPlan;
use pi_sbx_policy::plan::{Grant, GrantSource, globs};
use pi_sbx_protocol::path_rules::Effect;

use super::layers::{Layer, Layers};
use super::protected_paths::ProtectedPaths;

struct Machine {
    _scratch: tempfile::TempDir,
    root: PathBuf,
}

impl Machine {
    fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = canonical(scratch.path());
        for folder in ["h/p/a/b", "h/.cache/tool", "d/in"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        symlink("a/b", root.join("h/p/link")).unwrap();
        Self { _scratch: scratch, root }
    }

    /// The workspace is `h/p`. Each word is a grant (`r:`, `w:`) or a denial (`hide:`, `keep:`).
    fn plan(&self, words: &str) -> AccessPlan {
        let mut plan =
            AccessPlan { workspace: self.root.join("h/p"), home: self.root.join("h"), ..Default::default() };
        for (what, path) in
            ["w:h/p"].into_iter().chain(words.split_whitespace()).filter_map(|word| word.split_once(':'))
        {
            let effect = match what {
                "hide" => Effect::DenyRead,
                "keep" => Effect::DenyWrite,
                _ => Effect::AllowRead,
            };
            plan.rules.0.extend(globs::rules(effect, path, &self.root, &plan.home, "").unwrap());
            if effect == Effect::AllowRead {
                let (path, origin) = (self.root.join(path), String::new());
                plan.grants.push(Grant { path, writable: what == "w", source: GrantSource::Named, origin });
            }
        }
        plan
    }

    /// The rows below the machine's root.
    fn show<'a>(&self, rows: impl Iterator<Item = (&'a PathBuf, String)>) -> String {
        let row = |(path, what): (&PathBuf, _)| {
            let path = path.strip_prefix(&self.root).ok().filter(|path| *path != Path::new(""))?;
            Some(format!("{what}:{}", path.display()))
        };
        rows.filter_map(row).collect::<Vec<_>>().join(" ")
    }

    fn show_layers(&self, layers: &Layers) -> String {
        let name = |layer: &Layer| match layer {
            Layer::Shared { writable: true } => "w",
            Layer::Shared { writable: false } => "r",
            Layer::Scratch => "scratch",
            Layer::EmptyReadOnly => "empty",
            Layer::Cache(_) => "cache",
            Layer::Symlink(_) | Layer::File(_) | Layer::Replacement(_) | Layer::View(_) => "made",
        };
        self.show(layers.0.iter().map(|(path, layer)| (path, name(layer).into())))
    }
}

#[test]
fn a_plan_becomes_the_fewest_layers_that_give_its_access() {
    let machine = Machine::new();
    for (words, expected) in [
        ("", "scratch:h w:h/p"),
        ("r:h", "r:h w:h/p"),
        ("hide:h", "scratch:h w:h/p"),
        ("r:h/p/a w:h/p/a/b", "scratch:h w:h/p"),
        ("r:d w:d", "w:d scratch:h w:h/p"),
        ("r:d w:d/in", "r:d w:d/in scratch:h w:h/p"),
        ("hide:h/p/a r:h/p/a/b", "scratch:h w:h/p empty:h/p/a r:h/p/a/b"),
    ] {
        assert_eq!(machine.show_layers(&Layers::of(&machine.plan(words))), expected, "{words}");
    }
}

#[test]
fn a_cache_never_covers_a_folder_that_the_user_shared_by_that_name_or_writable() {
    let machine = Machine::new();
    let caches = machine.root.join("caches");
    for (words, has_cache) in [
        ("", true),
        ("r:h", true),
        ("r:h/.cache/tool", true),
        ("r:h/.cache", false),
        ("w:h/.cache/tool", false),
    ] {
        let layers = Layers::of(&AccessPlan { caches: Some(caches.clone()), ..machine.plan(words) });
        assert_eq!(machine.show_layers(&layers).contains("cache:h/.cache"), has_cache, "{words}");
    }
    assert!(!caches.exists(), "planning wrote something");
}

#[test]
fn preparing_a_cache_removes_a_symlink_where_bubblewrap_will_mount() {
    let machine = Machine::new();
    let planted = machine.root.join("caches/cache/tool");
    fs::create_dir_all(planted.parent().unwrap()).unwrap();
    symlink("/etc", &planted).unwrap();
    let plan = AccessPlan { caches: Some(machine.root.join("caches")), ..machine.plan("r:h/.cache/tool") };
    Layers::of(&plan).prepare_caches().unwrap();
    assert!(!planted.is_symlink() && machine.root.join("caches/npm").is_dir());
}

#[test]
fn each_denial_gets_a_mount_and_so_does_the_way_to_it() {
    let machine = Machine::new();
    for (words, expected) in [
        ("", ""),
        ("keep:h/p/a/b", "Pinned:h/p/a ReadOnly:h/p/a/b"),
        ("keep:h/p/a hide:h/p/a", "Hidden:h/p/a"),
        ("hide:h/p/a keep:h/p/a", "Hidden:h/p/a"),
        ("hide:h/p/link", "Hidden:h/p/a/b Pinned:h/p/link"),
        ("hide:h/p/a/*.pem", "Pinned:h/p/a"),
        ("r:d keep:d/in", ""),
        ("r:d hide:d/in", "Hidden:d/in"),
        ("hide:d/in", ""),
    ] {
        let plan = machine.plan(words);
        let mut entries = ProtectedPaths::new(&plan, Layers::of(&plan)).entries;
        let always = [".git", ".pi"]
            .map(|name| format!("{:?}", entries.remove(&plan.workspace.join(name)).unwrap().seal));
        assert_eq!(always, ["Pinned", "ReadOnly"]);
        let found = machine.show(entries.iter().map(|(path, entry)| (path, format!("{:?}", entry.seal))));
        assert_eq!(found, expected, "{words}");
    }
}
