//! Says why a call failed, if the sandbox is the cause, and what the user can do about it.
//!
//! An error in a command's output counts only if the sandbox's own mounts would cause it at that path.

use std::path::{Path, PathBuf};

use pi_sbx_base::Frontend;
use pi_sbx_base::paths::{ResolvedPath, expand_home, normalize};
use pi_sbx_base::text::{listed, printable};
use pi_sbx_policy::plan::GIT_REASON;
use pi_sbx_protocol::path_rules::{Effect, Matcher};

use super::error_lines::{self, Errno, ErrorLine};
use super::layers::Layer;
use super::mount_helper::Seal;
use super::upkeep::Upkeep;
use crate::running::{Action, Briefing, EndedCall};

/// The paths that one note names. The rest are counted.
const MAX_NAMED: usize = 3;
/// How git begins to say that it could not update a file of the worktree.
const GIT_UPDATE_ERRORS: [&str; 4] =
    ["unable to unlink", "unable to create file", "unable to create symlink", "cannot create directory at"];
const CROSS_DEVICE: &str = "In the sandbox, /tmp, the caches, .git and each protected path are mounts of their own, \
                            so nothing can be renamed or linked between them. Copy instead, as `mv` does.";
const UNREADABLE_TO_GIT: &str = "Git has to read a hidden file that is new, or has changed on the host. Name the \
                                 other paths in the command, or the user can run `git status` and commit it there.";
const ON_THE_HOST: &str = "Do not work around this; the user can make the change on the host.";

#[derive(Default)]
pub struct Explanation {
    pub notes: Vec<String>,
    /// The arguments of the `allow` that would let a file tool succeed.
    pub allow: Option<String>,
    /// The protected files that git had to leave out of a checkout or a merge.
    pub not_updated: Vec<String>,
}

pub struct Explainer<'a> {
    pub upkeep: &'a Upkeep,
    pub frontend: &'a dyn Frontend,
}

/// Why a path is not as on the host.
#[derive(Clone, PartialEq)]
enum Cause {
    /// Hidden, with the rule's reason, and the folder of packages that the user could exempt.
    Hidden(String, Option<PathBuf>),
    Protected(String),
    /// It holds or is a protected path.
    Pinned,
    /// The host has moved a protected path there.
    Moved,
    Cache,
    /// It is shared by itself, so it cannot be replaced by a rename.
    SingleFile,
    /// Whether it is one of the paths that every sandbox gets.
    ReadOnly {
        is_default: bool,
    },
    NotShared,
}

impl Explainer<'_> {
    pub fn command(&self, call: &EndedCall, briefing: &Briefing) -> Explanation {
        let output = String::from_utf8_lossy(call.output);
        let (mut found, mut explanation) = (Vec::<(Cause, Vec<String>)>::new(), Explanation::default());
        for line in error_lines::find(&output) {
            let general = match self.cause_of(&line, call.path) {
                Some((path, cause)) => {
                    let is_git_update = GIT_UPDATE_ERRORS.iter().any(|start| line.text.contains(start));
                    add_once(
                        &mut explanation.not_updated,
                        is_git_update.then(|| self.upkeep.plan.short(&path)),
                    );
                    add_once(
                        &mut explanation.notes,
                        line.text.starts_with("error: open(\"").then(|| UNREADABLE_TO_GIT.into()),
                    );
                    let place = found.iter().position(|(known, _)| *known == cause).unwrap_or(found.len());
                    found.extend((place == found.len()).then(|| (cause, Vec::new())));
                    add_once(&mut found[place].1, Some(self.upkeep.plan.short(&path)));
                    continue;
                }
                // The command may have changed its directory.
                None if matches!(line.errno, Errno::ReadOnly | Errno::Busy) && line.is_complaint => {
                    briefing.files.clone()
                }
                None if line.errno == Errno::CrossDevice && call.has_failed => CROSS_DEVICE.into(),
                None if line.errno == Errno::NoNetwork && call.has_failed => briefing.network.clone(),
                None => continue,
            };
            add_once(&mut explanation.notes, Some(general));
        }
        explanation.notes.splice(..0, found.iter().map(|(cause, paths)| self.note(cause, paths)));
        explanation
    }

    /// For a file tool that has failed. The worker names a rule that refuses a path by itself.
    pub fn file_tool(&self, call: &EndedCall) -> Explanation {
        let (path, is_write) = (normalize(call.path), call.action == Action::Write);
        let rules = &self.upkeep.plan.rules;
        let is_refused_by_rule =
            if is_write { rules.write_denial(&path) } else { rules.read_denial(&path) }.is_some();
        let cause = self
            .moved(&path)
            .or_else(|| self.missing(&path))
            .or_else(|| is_write.then(|| self.read_only(&path))?);
        let Some(cause) = cause.filter(|_| !is_refused_by_rule) else { return Explanation::default() };
        let mut note = self.note(&cause, &[self.upkeep.plan.short(&path)]);
        let can_be_allowed = matches!(cause, Cause::NotShared | Cause::ReadOnly { is_default: false });
        let allow = can_be_allowed.then(|| self.allow_for(&path, is_write)).flatten();
        if is_write && cause == Cause::NotShared {
            note += " To change it, that needs `--write`.";
        }
        Explanation { notes: vec![note], allow, not_updated: Vec::new() }
    }

    /// The arguments of the `allow` for a path of the host, or for the folder of a new file.
    pub fn allow_for(&self, path: &Path, is_write: bool) -> Option<String> {
        let is_hidden =
            self.hiding_rule(path).or_else(|| self.hiding_rule(&ResolvedPath::new(path).real)).is_some();
        let existing = path.ancestors().take(2).find(|path| path.exists()).filter(|_| !is_hidden)?;
        let text = existing.to_str().filter(|_| !self.upkeep.plan.home.starts_with(existing))?;
        Some(format!("{}\"{text}\"", if is_write { "--write " } else { "" }))
    }

    /// The note on writes that stay in the sandbox's memory.
    pub fn lost_writes(&self, paths: &[PathBuf]) -> String {
        let names: Vec<_> = paths.iter().map(|path| self.upkeep.plan.short(path)).collect();
        if names.iter().all(|name| name.starts_with("~/.") && name.matches('/').count() == 1) {
            return format!(
                "This will not last: {}. The sandbox has its own copy, until it restarts. To keep a setting, the user \
                 can make it on the host.",
                listed(&names, MAX_NAMED)
            );
        }
        format!(
            "This will not last: {}. It lies outside the shared folders, so the host does not get it, and it is gone \
             when the sandbox restarts. To keep it, write it in the project, or the user can share a folder of the \
             host first, with `{}`.",
            listed(&names, MAX_NAMED),
            self.frontend.command("allow --write FOLDER")
        )
    }

    fn cause_of(&self, line: &ErrorLine, cwd: &Path) -> Option<(PathBuf, Cause)> {
        let plan = &self.upkeep.plan;
        let cause_at = |path: PathBuf| {
            let cause = match line.errno {
                Errno::ReadOnly | Errno::Busy | Errno::Denied if self.moved(&path).is_some() => {
                    Some(Cause::Moved)
                }
                Errno::ReadOnly => self.read_only(&path),
                Errno::Busy => self.pinned(&path),
                Errno::Denied => self.hidden(&path),
                // Node reports a read-only folder in this way, when it makes several at once.
                Errno::Missing if line.text.contains(", mkdir '") => {
                    self.missing(&path).or_else(|| self.read_only(&path))
                }
                Errno::Missing => self.missing(&path),
                Errno::CrossDevice | Errno::NoNetwork => None,
            };
            Some((path, cause?))
        };
        let from = |folder: &Path, word: &str| normalize(&folder.join(expand_home(word, &plan.home)));
        let words = || line.words.iter().filter(|word| word.contains(char::is_alphanumeric));
        // Git names a path from the top of the worktree.
        let is_gits = ["error: ", "fatal: ", "warning: "].iter().any(|start| line.text.starts_with(start));
        let in_tree = words().filter(|_| is_gits).map(|word| from(&plan.tree, word));
        let in_cwd = words().map(|word| from(cwd, word));
        // After a `cd`, a hidden file is known by the end of its path.
        let entries = self.upkeep.paths.entries.keys().filter(|_| line.errno == Errno::Denied);
        let by_name =
            entries.filter(|path| words().any(|word| path.ends_with(word.trim_start_matches("./")))).cloned();
        in_tree.chain(in_cwd).chain(by_name).find_map(cause_at)
    }

    fn moved(&self, path: &Path) -> Option<Cause> {
        path.ancestors().any(|above| self.upkeep.paths.moved.contains(above)).then_some(Cause::Moved)
    }

    fn hidden(&self, path: &Path) -> Option<Cause> {
        let Upkeep { paths, plan, inside, .. } = self.upkeep;
        let is_hidden =
            |path: &Path| paths.is_covered(path) || paths.layers.at(path) == Some(&Layer::EmptyReadOnly);
        let real =
            [path.to_owned(), ResolvedPath::new(path).real].into_iter().find(|path| is_hidden(path))?;
        inside
            .stat(real.ancestors().find(|above| paths.entries.contains_key(*above)).unwrap_or(&real))
            .ok()?;
        let denial = self.hiding_rule(&real)?;
        // The package's own folder, which is two names deep if it has a scope.
        let package = denial.packages_around(&real).and_then(|packages| {
            let mut inner = real.ancestors().skip(1).take_while(|folder| folder.starts_with(packages));
            let is_package = |folder: &&Path| {
                let name = |path: &Path| {
                    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"))
                };
                folder.parent().is_some_and(|above| (above == packages && !name(folder)) || name(above))
            };
            Some(inner.find(is_package).unwrap_or(packages).strip_prefix(&plan.workspace).ok()?.into())
        });
        Some(Cause::Hidden(denial.rule.reason.clone(), package))
    }

    /// The most specific rule that hides the path or a folder above it.
    fn hiding_rule(&self, path: &Path) -> Option<&Matcher> {
        let denials =
            || self.upkeep.plan.all_denials.iter().filter(|each| each.rule.effect == Effect::DenyRead);
        path.ancestors().find_map(|above| denials().find(|denial| denial.names(above)))
    }

    fn missing(&self, path: &Path) -> Option<Cause> {
        let Upkeep { paths, inside, .. } = self.upkeep;
        let ResolvedPath { real, symlinks } = ResolvedPath::new(path);
        let lacks_symlink = symlinks.iter().any(|(symlink, _)| inside.stat(symlink).is_err());
        let is_own = ["/proc", "/dev"].iter().any(|own| real.starts_with(own));
        let is_shared = matches!(paths.layers.at(&real), Some(Layer::Shared { .. } | Layer::Cache(_)));
        if is_own || (!lacks_symlink && (is_shared || inside.stat(&real).is_ok())) {
            return None;
        }
        // Whether a hidden path exists is not told.
        match self.hiding_rule(path).or_else(|| self.hiding_rule(&real)) {
            Some(denial) => Some(Cause::Hidden(denial.rule.reason.clone(), None)),
            None => real.exists().then_some(Cause::NotShared),
        }
    }

    fn read_only(&self, path: &Path) -> Option<Cause> {
        let Upkeep { paths, plan, repositories, .. } = self.upkeep;
        let real = ResolvedPath::new(path).real;
        let is_sealed = real
            .ancestors()
            .any(|above| paths.entries.get(above).is_some_and(|entry| entry.seal > Seal::Pinned));
        match paths.layers.at(&real) {
            Some(Layer::Shared { writable: true }) if !is_sealed => None,
            Some(Layer::Scratch | Layer::Cache(_) | Layer::File(_) | Layer::Symlink(_)) => None,
            _ if repositories.has_code_source(&real) => Some(Cause::Protected(GIT_REASON.into())),
            _ if real.ancestors().any(|above| repositories.unseen_worktrees.contains(above)) => {
                Some(Cause::Protected("it belongs to a worktree that the sandbox does not have. If that is gone, `git worktree prune` on the host drops it".into()))
            }
            layer => Some(match (plan.rules.write_denial(&real), layer) {
                (Some(rule), _) => Cause::Protected(rule.reason.clone()),
                (None, None) => Cause::ReadOnly { is_default: false },
                (None, Some(_)) => {
                    let mut holders = plan.grants.iter().filter(|grant| real.starts_with(&grant.path));
                    Cause::ReadOnly { is_default: holders.all(|grant| grant.is_default()) }
                }
            }),
        }
    }

    fn pinned(&self, path: &Path) -> Option<Cause> {
        let paths = &self.upkeep.paths;
        let has_single_file = |folder: &Path| {
            let mut shared =
                paths.layers.below(folder).filter(|(_, layer)| **layer == Layer::Shared { writable: true });
            shared.any(|(file, _)| file.parent() == Some(folder) && file.is_file())
        };
        match paths.entries.get(path).map(|entry| entry.seal) {
            Some(Seal::Hidden) => self.hidden(path),
            Some(Seal::ReadOnly) => self.read_only(path),
            _ if paths.layers.below(path).any(|(_, layer)| matches!(layer, Layer::Cache(_))) => {
                Some(Cause::Cache)
            }
            // `sed -i` names only its temporary file.
            _ if path.parent().is_some_and(has_single_file) && !path.is_dir() => Some(Cause::SingleFile),
            _ => (paths.has_mounts_in(path) || paths.layers.0.contains_key(path)).then_some(Cause::Pinned),
        }
    }

    fn note(&self, cause: &Cause, paths: &[String]) -> String {
        let (names, command) = (listed(paths, MAX_NAMED), |words: &str| self.frontend.command(words));
        let absolute =
            |path: &String| if path.starts_with(['/', '~']) { path.clone() } else { format!("./{path}") };
        match cause {
            Cause::Hidden(reason, None) => {
                format!("The sandbox hides {names}: {}. Do not work around this.", printable(reason))
            }
            Cause::Hidden(reason, Some(package)) => format!(
                "The sandbox hides {names}: {}. That rule holds in installed packages too. The user can exempt this \
                 one with `{}`, or by adding it to filesystem.allowRead.",
                printable(reason),
                command(&format!("allow ./{}", printable(&package.to_string_lossy())))
            ),
            Cause::Protected(reason) => {
                format!("The sandbox cannot change {names}: {}. {ON_THE_HOST}", printable(reason))
            }
            Cause::Pinned => format!(
                "The sandbox cannot move or remove {names}, since it is a mount point or holds a protected path. {ON_THE_HOST}"
            ),
            Cause::Moved => format!(
                "The sandbox still protects {names}, since the host has moved a protected path there. The user can end \
                 that with `{}`, which restarts the sandbox.",
                command("on")
            ),
            Cause::Cache => format!(
                "The sandbox can empty {names}, but not remove it: the project's own cache is mounted there. It is not \
                 the host's cache, so the user need not do anything."
            ),
            Cause::SingleFile => format!(
                "A file in the folder of {names} is shared by itself, so it can be written in place, as edit and `>` do, \
                 but not replaced or removed. The user can share its folder with `{}`.",
                command("allow --write FOLDER")
            ),
            Cause::ReadOnly { .. } => format!(
                "The sandbox cannot write {names}, which is outside its writable folders. Write in the project or in \
                 /tmp, or the user can share a folder with `{}`.",
                command("allow --write FOLDER")
            ),
            Cause::NotShared => format!(
                "The host has {names}, but the sandbox does not. The user can share it with `{}`.",
                command(&format!("allow {}", absolute(&paths[0])))
            ),
        }
    }
}

fn add_once(all: &mut Vec<String>, text: Option<String>) {
    if let Some(text) = text.filter(|text| !all.contains(text)) {
        all.push(text);
    }
}
