//! Where a path leads, and through which links. A link that the sandbox can write is not the user's word.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

use std::path::{Component, Path, PathBuf};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

pub struct Trail {
    /// It need not exist.
    pub real: PathBuf,
    /// Each link's real place, and its text.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Trail {
    pub fn follow(path: &Path) -> Self {
        let mut trail = Self { real: "/".into(), links: Vec::new() };
        trail.walk(path);
        trail
    }

    fn walk(&mut self, path: &Path) {
        for component in path.components() {
            if component == Component::ParentDir {
                self.real.pop();
            } else if component != Component::CurDir {
                self.real.push(component);
                if let Some(target) = self.real.read_link().ok().filter(|_| self.links.len() < MAX_LINKS) {
                    self.links.push((self.real.clone(), target.clone()));
                    self.real.pop();
                    self.walk(&target);
                }
            }
        }
    }

    pub fn exists(&self) -> bool {
        self.real.symlink_metadata().is_ok_and(|found| !found.is_symlink())
    }

    pub fn link_in(&self, folder: &Path) -> Option<&Path> {
        self.links.iter().map(|(link, _)| link.as_path()).find(|link| link.starts_with(folder))
    }

    /// Whether one who can write this folder decides what is found at the path.
    pub fn touches(&self, folder: &Path) -> bool {
        self.real.starts_with(folder) || self.link_in(folder).is_some()
    }
}
