//! What importing takes from outside.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pi_sbx_base::Project;
use pi_sbx_base::paths::ResolvedPath;

pub struct Host<'a> {
    pub project: &'a Project,
    /// The git directory that a commit writes.
    pub git_store: Option<&'a Path>,
    /// The user's environment variables.
    pub variables: &'a BTreeMap<String, String>,
    pub access: &'a dyn Access,
}

/// What a sandbox gets apart from the settings. Each `Path` here has no symlink in it, but for that of `denial`.
pub trait Access {
    /// Whether the sandbox could change what the host finds at this path.
    fn can_redirect(&self, path: &ResolvedPath) -> bool;

    /// Whether the sandbox reads the host's file at this path.
    fn is_shared(&self, path: &Path) -> bool;

    /// Whether the user has allowed this very path.
    fn is_named(&self, path: &Path) -> bool;

    /// Whether it lies among the user's credentials, or is a folder that holds much else, such as the home folder.
    fn is_private(&self, path: &Path) -> bool;

    /// The user's rule that hides the path, if any.
    fn denial(&self, path: &Path) -> Option<Denial>;

    /// The names of the environment variables that the policy gives the sandbox.
    fn variables(&self) -> Vec<&str>;

    fn has_variable(&self, name: &str) -> bool {
        self.variables().contains(&name)
    }

    /// The values of the policy's `environment.set`.
    fn set_values(&self) -> Vec<&str>;

    /// Whether git can use SSH there.
    fn has_ssh(&self) -> bool;
}

pub struct Denial {
    pub reason: String,
    /// Whether the rule is about the whole home folder, rather than about this file or a folder near it.
    pub covers_home: bool,
}

impl Host<'_> {
    /// The value of an environment variable, unless it is empty.
    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The absolute path in the first of these variables that has one, or else `default` in the home folder.
    pub(crate) fn path_from(&self, names: &[&str], default: &str) -> PathBuf {
        let mut paths = names.iter().filter_map(|name| self.variable(name)).map(PathBuf::from);
        paths.find(|path| path.is_absolute()).unwrap_or_else(|| self.in_home(default))
    }

    pub(crate) fn in_home(&self, name: &str) -> PathBuf {
        self.project.home.join(name)
    }

    pub(crate) fn in_config_home(&self, name: &str) -> PathBuf {
        self.path_from(&["XDG_CONFIG_HOME"], ".config").join(name)
    }

    /// The folders above the workspace, in which many tools look for settings too. The home folder is not one.
    pub(crate) fn parents(&self) -> impl Iterator<Item = &Path> {
        self.project.folders().skip(1)
    }

    /// A path as messages give it.
    pub(crate) fn short(&self, path: &Path) -> String {
        match path.strip_prefix(&self.project.home) {
            Ok(rest) => format!("~/{}", rest.display()),
            Err(_) => path.display().to_string(),
        }
    }
}
