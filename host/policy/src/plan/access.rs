//! The result of planning.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pi_sbx_base::Frontend;
use pi_sbx_base::paths::ResolvedPath;
use pi_sbx_base::text::printable;
use pi_sbx_protocol::path_rules::{Effect, Matcher, PathRules};
use pi_sbx_settings::Settings;

use super::pointers::Pointer;
use crate::merge::Policy;

/// Each path in it is the same inside the sandbox as outside.
#[derive(Clone, Default)]
pub struct AccessPlan {
    pub workspace: PathBuf,
    /// The top of the worktree that holds the workspace, or else the workspace.
    pub tree: PathBuf,
    pub home: PathBuf,
    /// The host's part of the sandbox's PATH.
    pub search_path: Vec<PathBuf>,
    pub grants: Vec<Grant>,
    /// The symlinks that the sandbox needs in order to reach the grants as the host does, with their targets.
    pub symlinks: Vec<(PathBuf, PathBuf)>,
    /// The host's Unix sockets that may be used, or folders of them.
    pub sockets: Vec<PathBuf>,
    /// The socket of the user's SSH agent, if it is among those.
    pub ssh_agent: Option<PathBuf>,
    /// The git directory that a commit writes.
    pub git_store: Option<PathBuf>,
    /// It, and the git directories of the other writable folders.
    pub git_stores: Vec<PathBuf>,
    /// Where this project's caches are kept, if there is a place that the sandbox cannot redirect.
    pub caches: Option<PathBuf>,
    /// The folder of the host that the sandbox has in the place of `tree`, if it works on a private copy.
    pub copy: Option<PathBuf>,
    /// The denials that narrow the grants, and an `AllowRead` for each grant.
    pub rules: PathRules,
    /// The denials that the user wrote.
    pub user_denials: Vec<Matcher>,
    /// Every denial, also of paths that the sandbox does not have now. A new symlink could lead one there.
    pub all_denials: Vec<Matcher>,
    /// Where the policy is read from. The files need not exist.
    pub policy_files: Vec<PathBuf>,
    /// The files whose paths are offered, and the places where the host is likely to make another.
    pub pointers: BTreeSet<Pointer>,
    pub warnings: Vec<Warning>,
    /// The user's settings, without their secrets.
    pub settings: Settings,
}

impl AccessPlan {
    /// Messages on all that the policy asks for and the sandbox does not get.
    pub fn all_warnings(&self, policy: &Policy, frontend: &dyn Frontend) -> Vec<String> {
        policy
            .warnings(frontend)
            .into_iter()
            .chain(self.warnings.iter().map(|each| each.explain(frontend)))
            .collect()
    }

    /// Takes the project and its repository out of the sandbox, and puts this folder at `root`. The host runs
    /// nothing of a copy, so there only the user's own rules remain.
    pub fn use_copy(&mut self, root: &Path, folder: &Path) {
        let store = self.git_store.take();
        self.grants.retain(|grant| {
            !grant.path.starts_with(root)
                && !store.as_ref().is_some_and(|store| grant.path.starts_with(store))
        });
        self.git_stores.retain(|store| !store.starts_with(root));
        let is_built_in = |each: &Matcher| !self.user_denials.iter().any(|own| own.rule == each.rule);
        let is_needless = |each: &Matcher| {
            each.rule.effect == Effect::DenyWrite
                && each.rule.base.as_path().starts_with(root)
                && is_built_in(each)
        };
        self.rules.0.retain(|each| !is_needless(each));
        (self.tree, self.copy) = (root.into(), Some(folder.into()));
    }

    /// A path as messages give it: from the workspace or from `~`, and safe to print.
    pub fn short(&self, path: &Path) -> String {
        printable(&match (path.strip_prefix(&self.workspace), path.strip_prefix(&self.home)) {
            (Ok(rest), _) if path != self.workspace => rest.display().to_string(),
            (_, Ok(rest)) => format!("~/{}", rest.display()),
            _ => path.display().to_string(),
        })
    }

    /// The rules without the built-in denials.
    pub fn users_rules(&self) -> PathRules {
        PathRules(self.user_denials.iter().chain(self.rules.with(Effect::AllowRead)).cloned().collect())
    }

    /// Whether the sandbox could change what the host finds at this path.
    pub fn can_redirect(&self, path: &ResolvedPath) -> bool {
        self.grants.iter().any(|grant| grant.writable && path.is_controlled_by(&grant.path))
    }
}

/// A path of the host that the sandbox gets.
#[derive(Clone, Debug)]
pub struct Grant {
    /// It has no symlink in it.
    pub path: PathBuf,
    pub writable: bool,
    pub source: GrantSource,
    /// Why it is shared, for the user.
    pub origin: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrantSource {
    /// The user named this very path, so it beats a denial of a folder above it.
    Named,
    /// A glob matched it, or it belongs to the workspace's repository.
    Implied,
    Toolchain,
    /// One of the user's settings names it, such as git's `core.hooksPath`.
    Setting,
    System,
}

impl Grant {
    /// Whether every sandbox on this machine gets it, whatever the project and its policy.
    pub fn is_default(&self) -> bool {
        matches!(self.source, GrantSource::Toolchain | GrantSource::Setting | GrantSource::System)
    }
}

/// A path that was left out of the plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Warning {
    /// `.git` points to a git directory that does not point back.
    UnverifiedGitDir { dot_git: PathBuf, git_dir: PathBuf },
    /// The way to `path` goes through a symlink that the sandbox can write.
    UntrustedSymlink { path: PathBuf, origin: String, symlink: PathBuf },
    /// Only a file that the sandbox can write names it.
    NotAllowed(Offer),
    /// The policy allows the SSH agent, and there is none.
    NoSshAgent,
    /// The workspace has too many such files, or they name too many paths, to ask about each.
    TooManyOffers { limit: usize },
}

/// A path of the host that the project needs, by the word of one of its own files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// What the user would allow.
    pub path: PathBuf,
    /// The file that names it, as messages give it.
    pub named_by: String,
    /// What happens without it.
    pub consequence: &'static str,
}

impl Warning {
    pub fn explain(&self, frontend: &dyn Frontend) -> String {
        match self {
            Self::UnverifiedGitDir { dot_git, git_dir } => format!(
                "{} leads to {}, which does not name this worktree as its own, so the sandbox does not get it. \
                 If it is yours, run `git worktree repair`, or `{}` it.",
                dot_git.display(),
                git_dir.display(),
                frontend.command("allow --write")
            ),
            Self::UntrustedSymlink { path, origin, symlink } => format!(
                "{} ({origin}) is left out: the symlink {} leads there, and the sandbox could have made it. \
                 Name the real path.",
                path.display(),
                symlink.display()
            ),
            Self::NotAllowed(Offer { path, named_by, consequence }) => format!(
                "{named_by} needs {0}, which the sandbox does not have, so {consequence}. `{1} {0}` shares it, read-only.",
                path.display(),
                frontend.command("allow")
            ),
            Self::NoSshAgent => {
                "The sandbox may use your SSH agent, but SSH_AUTH_SOCK names no socket. Start an agent, \
                 and then Pi from the same shell."
                    .into()
            }
            Self::TooManyOffers { limit } => format!(
                "The project's virtual environments and git's alternates need over {limit} paths that the sandbox \
                 does not have, so none is offered. `{} PATH` shares one.",
                frontend.command("allow")
            ),
        }
    }
}
