//! Chooses what the sandbox sees at each protected path, so that git there works as on the host.

use std::cell::LazyCell;
use std::path::Path;

use pi_sbx_base::Problem;
use pi_sbx_base::git::layout::CONFIG_FILES;
use pi_sbx_base::git::settings::{Change, Key};
use pi_sbx_policy::AccessPlan;

use super::cover::Cover;
use super::git::config_copies::{ConfigCopies, MOUNT_POINT};
use super::git::repositories::Repositories;
use super::git::tracked::{self, Indexes};
use super::inside::Inside;
use super::monitor;
use super::mount_helper::{self, Seal};
use super::placeholder::Placeholder;
use super::protected_paths::ProtectedPaths;

/// `git gc` would otherwise fail on the read-only logs and folders of worktrees that it cannot see.
const WITH_UNSEEN_WORKTREES: [(&str, &str, &str); 3] = [
    ("gc", "worktreePruneExpire", "never"),
    ("gc", "reflogExpire", "never"),
    ("gc", "reflogExpireUnreachable", "never"),
];

pub struct Masks<'a> {
    pub plan: &'a AccessPlan,
    pub inside: &'a Inside,
    pub repositories: &'a Repositories,
    pub placeholder: &'a Placeholder,
}

impl Masks<'_> {
    /// Makes every mount that is missing or outdated.
    pub fn apply(&self, paths: &mut ProtectedPaths, configs: &mut ConfigCopies) -> Result<(), Problem> {
        let Self { plan, inside, repositories, placeholder } = *self;
        let indexes = LazyCell::new(|| Indexes::read(&repositories.git_dirs));
        let placeholder_cover = placeholder.cover(plan, &paths.layers, inside);
        let users_rules = LazyCell::new(|| plan.users_rules());
        let gets_copy =
            |file: &Path| repositories.has_config(file) && users_rules.write_denial(file).is_none();
        let mut hides_tracked = false;
        monitor::restore_all(paths, inside, |path, seal| match seal {
            Seal::ReadOnly if path == placeholder.path => placeholder_cover.clone(),
            Seal::ReadOnly if gets_copy(path) => configs.symlink(path, inside),
            Seal::Pinned if path.ends_with(MOUNT_POINT) => {
                let file = path.with_file_name(CONFIG_FILES[0]);
                gets_copy(&file).then(|| configs.view(&file, inside))?
            }
            Seal::Hidden if path.starts_with(&plan.tree) => indexes
                .cover(path, &plan.tree)
                .inspect(|cover| hides_tracked |= matches!(cover, Cover::File { .. } | Cover::Tree(_))),
            _ => None,
        })?;
        if tracked::partly_hidden(&paths.layers, &plan.tree).next().is_some() {
            let mut stand_ins = indexes.stand_ins(&paths.layers, &plan.tree);
            hides_tracked |= !stand_ins.is_empty();
            stand_ins.retain(|(path, _)| inside.stat(path).is_err());
            mount_helper::apply(&inside.namespace, &stand_ins)?;
        }
        let has_unseen = !repositories.unseen_worktrees.is_empty();
        let extras = tracked::SETTINGS
            .iter()
            .filter(|_| hides_tracked)
            .chain(WITH_UNSEEN_WORKTREES.iter().filter(|_| has_unseen));
        let change = |(section, name, value): &(&str, &str, &str)| Change {
            key: Key::new(section, None, name),
            values: vec![value.as_bytes().into()],
        };
        configs.set_extras(extras.map(change).collect(), inside);
        Ok(())
    }
}
