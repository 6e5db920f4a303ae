//! Host paths: `~`, `..` and symlinks.

use std::path::{Component, Path, PathBuf};

/// As many as Linux follows.
pub const MAX_SYMLINKS: usize = 40;

/// The path with a leading `~` or `~/` replaced by `home`. `~user` is an ordinary name.
pub fn expand_home(path: impl AsRef<Path>, home: &Path) -> PathBuf {
    match path.as_ref().strip_prefix("~") {
        Ok(rest) => home.iter().chain(rest).collect(),
        Err(_) => path.as_ref().to_owned(),
    }
}

/// An absolute path without `.`, `..` or extra slashes. No file is looked at.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => drop(normal.pop()),
            _ => {}
        }
    }
    normal
}

/// The path with its symlinks resolved, or unchanged if it does not exist.
pub fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Where an absolute path leads, and through which symlinks. Security checks need both, because
/// whoever can replace one of the symlinks decides where the path leads.
pub struct ResolvedPath {
    /// The path with no symlink in it. It need not exist.
    pub real: PathBuf,
    /// The real path of each symlink that was followed, with its target.
    pub symlinks: Vec<(PathBuf, PathBuf)>,
}

impl ResolvedPath {
    pub fn new(path: &Path) -> Self {
        let mut resolved = Self { real: "/".into(), symlinks: Vec::new() };
        resolved.walk(path);
        resolved
    }

    fn walk(&mut self, path: &Path) {
        for component in path.components() {
            if component == Component::ParentDir {
                self.real.pop();
            } else if component != Component::CurDir {
                self.real.push(component);
                if self.symlinks.len() < MAX_SYMLINKS
                    && let Ok(target) = self.real.read_link()
                {
                    self.symlinks.push((self.real.clone(), target.clone()));
                    self.real.pop();
                    self.walk(&target);
                }
            }
        }
    }

    pub fn exists(&self) -> bool {
        self.real.symlink_metadata().is_ok_and(|found| !found.is_symlink())
    }

    /// The first of the symlinks that lies in `folder`.
    pub fn symlink_in(&self, folder: &Path) -> Option<&Path> {
        self.symlinks.iter().map(|(symlink, _)| symlink.as_path()).find(|symlink| symlink.starts_with(folder))
    }

    /// Whether someone who can write `folder` decides what is found at the path.
    pub fn is_controlled_by(&self, folder: &Path) -> bool {
        self.real.starts_with(folder) || self.symlink_in(folder).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_a_leading_tilde_is_the_home_directory() {
        for (path, expanded) in [
            ("~", "/h"),
            ("~/", "/h"),
            ("~//a", "/h/a"),
            ("~root/a", "~root/a"),
            ("./~", "./~"),
            ("/a/~", "/a/~"),
        ] {
            assert_eq!(expand_home(path, Path::new("/h")).as_os_str(), expanded);
        }
    }

    #[test]
    fn a_folder_controls_what_lies_in_it_and_what_is_reached_through_it() {
        let scratch = tempfile::tempdir().unwrap();
        let root = canonical(scratch.path());
        for folder in ["shared", "private"] {
            fs::create_dir(root.join(folder)).unwrap();
        }
        for (name, target) in [
            ("shared/out", "../private"),
            ("private/in", "../shared"),
            ("via", "shared/out"),
            ("loop", "loop"),
        ] {
            symlink(target, root.join(name)).unwrap();
        }
        for (path, real, exists, is_controlled) in [
            ("private", "private", true, false),
            ("shared/missing", "shared/missing", false, true),
            ("private/in", "shared", true, true),
            ("via", "private", true, true),
            ("loop", "loop", false, false),
        ] {
            let resolved = ResolvedPath::new(&root.join(path));
            assert_eq!(resolved.real, root.join(real));
            let found = (resolved.exists(), resolved.is_controlled_by(&root.join("shared")));
            assert_eq!(found, (exists, is_controlled), "{path}");
        }
    }
}
