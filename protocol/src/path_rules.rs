//! Path rules, as the built-in sandbox's controller and its worker both read them. Only text is
//! compared here: resolving symlinks is for the caller.

use std::path::Path;

use bincode::{Decode, Encode};
use globset::{GlobBuilder, GlobMatcher};

use crate::SandboxPath;

/// The settings that the built-in sandbox sends its worker before the greeting.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Confinement {
    /// Where the worker listens on the controller's behalf.
    pub proxy_port: u16,
    pub may_bind: bool,
    /// The host's Unix sockets that may be used, or folders of them.
    pub sockets: Vec<SandboxPath>,
    pub rules: Vec<PathRule>,
}

impl Confinement {
    pub fn to_bytes(&self) -> Vec<u8> {
        bincode::encode_to_vec(self, bincode::config::standard()).expect("it is plain data")
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Some(bincode::decode_from_slice(bytes, bincode::config::standard()).ok()?.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Effect {
    AllowRead,
    /// A denial of reading forbids writing too.
    DenyRead,
    DenyWrite,
}

/// A rule covers the paths that it matches, and everything below them.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct PathRule {
    pub effect: Effect,
    pub base: SandboxPath,
    /// The glob, relative to `base`. With none, `base` itself is the match.
    pub glob: Option<String>,
    /// The explanation that the model gets with a refusal.
    pub reason: String,
}

/// A rule that is ready to match.
#[derive(Clone, Debug)]
pub struct Matcher {
    pub rule: PathRule,
    glob: Option<GlobMatcher>,
}

impl Matcher {
    pub fn new(rule: PathRule) -> Result<Self, globset::Error> {
        Ok(Self { glob: rule.glob.as_deref().map(compile_glob).transpose()?, rule })
    }

    /// The length of the longest match at or above `path`.
    fn reach(&self, path: &Path) -> Option<usize> {
        let base = self.rule.base.as_path();
        let below = path.strip_prefix(base).ok()?;
        let Some(glob) = &self.glob else { return Some(base.components().count()) };
        let matched = below.ancestors().find(|part| !part.as_os_str().is_empty() && glob.is_match(part))?;
        Some(base.components().count() + matched.components().count())
    }

    /// Whether it matches a name at any depth, as `**/.env` does.
    pub fn is_for_any_depth(&self) -> bool {
        self.rule.glob.as_deref().is_some_and(|glob| glob.starts_with("**/"))
    }

    /// The folder of installed packages, below the rule's base, in which this rule for any depth meets the path.
    pub fn packages_around<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let below_base = |folder: &&Path| {
            folder.starts_with(self.rule.base.as_path()) && *folder != self.rule.base.as_path()
        };
        let packages =
            path.ancestors().skip(1).take_while(below_base).filter(|folder| is_packages(folder)).last()?;
        (self.is_for_any_depth() && self.reach(packages).is_none()).then_some(packages)
    }

    /// Whether this very path is a match.
    pub fn names(&self, path: &Path) -> bool {
        path.strip_prefix(self.rule.base.as_path()).is_ok_and(|below| match &self.glob {
            Some(glob) => glob.is_match(below),
            None => below.as_os_str().is_empty(),
        })
    }
}

/// Whether the path is, or lies in, a folder of installed packages.
pub fn is_in_packages(path: &Path) -> bool {
    path.ancestors().any(is_packages)
}

fn is_packages(folder: &Path) -> bool {
    folder.ends_with("node_modules") || folder.ends_with("site-packages")
}

/// `*` stays within a name, and `**` crosses folders.
pub fn compile_glob(glob: &str) -> Result<GlobMatcher, globset::Error> {
    Ok(GlobBuilder::new(glob).literal_separator(true).build()?.compile_matcher())
}

#[derive(Clone, Debug, Default)]
pub struct PathRules(pub Vec<Matcher>);

impl PathRules {
    pub fn new(rules: impl IntoIterator<Item = PathRule>) -> Result<Self, globset::Error> {
        rules.into_iter().map(Matcher::new).collect::<Result<_, _>>().map(Self)
    }

    pub fn hides_anything(&self) -> bool {
        self.with(Effect::DenyRead).next().is_some()
    }

    /// The more specific rule wins, and a denial wins a tie.
    pub fn read_denial(&self, path: &Path) -> Option<&PathRule> {
        let denials = self.with(Effect::DenyRead).filter_map(|each| Some((each.reach(path)?, each)));
        let (denied, denial) =
            denials.filter(|(_, each)| !self.exempts(each, path)).max_by_key(|(reach, _)| *reach)?;
        let mut allowed = self.with(Effect::AllowRead).filter_map(|each| each.reach(path));
        allowed.all(|allowed| allowed <= denied).then_some(&denial.rule)
    }

    /// Whether the path lies in an allowed folder of installed packages, where a denial for any depth gives way.
    pub fn exempts(&self, denial: &Matcher, path: &Path) -> bool {
        denial.packages_around(path).is_some_and(|packages| {
            self.with(Effect::AllowRead).any(|each| {
                let folder = each.rule.base.as_path();
                folder.starts_with(packages) && path.starts_with(folder) && folder != path
            })
        })
    }

    /// Any denial wins.
    pub fn write_denial(&self, path: &Path) -> Option<&PathRule> {
        let denial = self.with(Effect::DenyWrite).find(|each| each.reach(path).is_some());
        denial.map(|each| &each.rule).or_else(|| self.read_denial(path))
    }

    /// The rules that have this effect.
    pub fn with(&self, effect: Effect) -> impl Iterator<Item = &Matcher> {
        self.0.iter().filter(move |each| each.rule.effect == effect)
    }
}

#[cfg(test)]
mod tests {
    use super::Effect::*;
    use super::*;

    #[test]
    fn the_more_specific_read_rule_wins_and_any_write_denial_does() {
        let rules = [
            (DenyRead, "/home", None),
            (AllowRead, "/home/p", None),
            (DenyRead, "/home/p", Some("**/.env")),
            (DenyRead, "/home/p/secrets", None),
            (AllowRead, "/home/p/secrets/public", None),
            (AllowRead, "/home/p/tie", None),
            (DenyRead, "/home/p/tie", None),
            (DenyWrite, "/home/p", Some("*.lock")),
            (AllowRead, "/home/p/node_modules/a", None),
        ];
        let rules = PathRules::new(rules.map(|(effect, base, glob)| PathRule {
            effect,
            base: SandboxPath::new(base),
            glob: glob.map(Into::into),
            reason: String::new(),
        }))
        .unwrap();
        for (path, reads, writes) in [
            ("/home/other", false, false),
            ("/homely", true, true),
            ("/home/p/a", true, true),
            ("/home/p/.env", false, false),
            ("/home/p/a/b/.env/c", false, false),
            ("/home/p/.envrc", true, true),
            ("/home/p/secrets/key", false, false),
            ("/home/p/secrets/public/a", true, true),
            ("/home/p/secrets/public/.env", false, false),
            ("/home/p/tie", false, false),
            ("/home/p/node_modules/a/b/.env", true, true),
            ("/home/p/node_modules/b/.env", false, false),
            ("/home/p/a.lock", true, false),
            ("/home/p/sub/a.lock", true, true),
        ] {
            let path = Path::new(path);
            let found = (rules.read_denial(path).is_none(), rules.write_denial(path).is_none());
            assert_eq!(found, (reads, writes), "{path:?}");
        }
    }
}
