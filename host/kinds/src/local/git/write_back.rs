//! Carries the changes in the sandbox's copies of git's config to the host, as far as they may pass.

use std::mem;
use std::path::{Path, PathBuf};

use pi_sbx_base::git::settings::{Change, Key, Settings};
use pi_sbx_policy::git_keys::{self, Known, Verdict, url_of};

use super::config_copies::ConfigCopies;
use super::host_config;
use crate::local::inside::Inside;

/// One config's changes, each with its verdict.
pub struct Proposal {
    pub file: PathBuf,
    /// What the host had when they were judged.
    pub host: Settings,
    changes: Vec<(Change, Verdict)>,
}

impl Proposal {
    pub fn needing_approval(&self) -> impl Iterator<Item = &Change> {
        self.changes
            .iter()
            .filter(|(_, verdict)| *verdict == Verdict::NeedsApproval)
            .map(|(change, _)| change)
    }
}

/// What the model or the user should know afterwards.
#[derive(Default)]
pub struct Report {
    /// The keys that are not on the list, or whose values are not plain.
    pub unlisted: Vec<Key>,
    /// The keys that lacked the user's approval, or go with one that did.
    pub unapproved: Vec<Key>,
    /// The configs whose copy was not valid, and has been reset.
    pub reset: Vec<PathBuf>,
    /// The configs that could not be written, and why.
    pub failed: Vec<(PathBuf, String)>,
    /// Whether `git init` had turned `core.fileMode` off by mistake.
    pub has_restored_file_mode: bool,
    /// The remotes that the host no longer has, with their URLs.
    pub removed_remotes: Vec<(Key, Vec<u8>)>,
}

/// Judges what has changed. Until [`carry_out`], the same changes are proposed again.
pub fn propose(configs: &mut ConfigCopies, inside: &Inside, report: &mut Report) -> Vec<Proposal> {
    let mut proposals = Vec::new();
    for file in mem::take(&mut configs.touched) {
        let Some(copy) = configs.copies.get(&file) else { continue };
        let mut changes = copy.unjudged(inside);
        if let Some(changes) = changes.as_mut().filter(|_| copy.was_probed(inside)) {
            let mistaken: Vec<_> =
                changes.extract_if(.., |change| change.key.to_string() == "core.filemode").collect();
            report.has_restored_file_mode |= !mistaken.is_empty();
            configs.mark_judged(&file, &mistaken, Vec::new(), inside);
        }
        match changes {
            Some(changes) if changes.is_empty() => {}
            Some(changes) => {
                proposals.push(judge(configs, &file, changes));
                configs.touched.insert(file);
            }
            None => {
                configs.mark_judged(&file, &[], Vec::new(), inside);
                report.reset.push(file);
            }
        }
    }
    proposals
}

fn judge(configs: &ConfigCopies, file: &Path, changes: Vec<Change>) -> Proposal {
    let host = Settings::parse(&configs.copies[file].host_text).unwrap_or_default();
    let removed_urls = &configs.removed_urls.borrow().get(file).cloned().unwrap_or_default();
    let known = Known { settings: &host, removed_urls };
    let git_dir = file.parent().unwrap_or(file);
    // As when a remote is renamed.
    let is_url_of_remote = |change: &Change| {
        let new_url = changes.iter().find(|other| other.key == url_of(&change.key));
        let has_same_url = |key: &Key| new_url.is_some_and(|url| host.get(&url_of(key)) == url.values);
        let mut others = changes.iter().map(|other| &other.key).filter(|key| key.section == "remote");
        change.key.section == "remote"
            && others
                .any(|key| key.name == change.key.name && host.get(key) == change.values && has_same_url(key))
    };
    let verdict = |change: &Change| match git_keys::judge(change, &known) {
        _ if host.get(&change.key) == change.values || host_config::is_own_worktree(git_dir, change) => {
            Verdict::Passes
        }
        Verdict::NeedsApproval
            if known.is_new_url(&change.key)
                && (is_url_of_remote(change) || is_url_of_submodule(configs, git_dir, change)) =>
        {
            Verdict::Passes
        }
        verdict => verdict,
    };
    let changes = changes.iter().map(|change| (change.clone(), verdict(change))).collect();
    Proposal { file: file.into(), changes, host }
}

/// Whether the host's config of the superproject already has this URL for the submodule in `git_dir`.
fn is_url_of_submodule(configs: &ConfigCopies, git_dir: &Path, change: &Change) -> bool {
    git_dir.ancestors().filter(|above| above.ends_with("modules")).any(|modules| {
        let parent = configs.copies.get(&modules.with_file_name("config"));
        let name = git_dir.strip_prefix(modules).unwrap_or(git_dir).as_os_str().as_encoded_bytes();
        let settings = parent.and_then(|parent| Settings::parse(&parent.host_text));
        settings
            .is_some_and(|settings| settings.get(&Key::new("submodule", Some(name), "url")) == change.values)
    })
}

pub fn carry_out(
    configs: &mut ConfigCopies,
    proposal: Proposal,
    is_approved: bool,
    inside: &Inside,
    report: &mut Report,
) {
    // Half of a change, such as a renamed remote's removal, would do harm.
    let is_refused = !is_approved && proposal.needing_approval().any(|change| git_keys::is_url(&change.key));
    let Proposal { file, host, changes } = proposal;
    let judged: Vec<_> = changes.iter().map(|(change, _)| change.clone()).collect();
    let has_url = |remote: &[u8]| {
        let key = Key::new("remote", Some(remote), "url");
        match changes.iter().find(|(change, verdict)| change.key == key && *verdict != Verdict::Stays) {
            Some((change, _)) => !change.values.is_empty(),
            None => !host.get(&key).is_empty(),
        }
    };
    let (mut passing, mut kept) = (Vec::new(), Vec::new());
    for (change, verdict) in changes.iter().filter(|(change, _)| host.get(&change.key) != change.values) {
        let may_pass = *verdict == Verdict::Passes || (*verdict == Verdict::NeedsApproval && is_approved);
        if may_pass && !is_refused && git_keys::needed_remote(change).is_none_or(has_url) {
            passing.push(change.clone());
            continue;
        }
        let keys = if *verdict == Verdict::Stays { &mut report.unlisted } else { &mut report.unapproved };
        keys.push(change.key.clone());
        kept.push(change.clone());
    }
    match (!passing.is_empty()).then(|| host_config::update(&file, &passing)) {
        Some(Ok(write)) => {
            configs.checked_writes.push(write);
            for Change { key, .. } in
                passing.iter().filter(|each| git_keys::is_url(&each.key) && each.values.is_empty())
            {
                configs.removed_urls.borrow_mut().entry(file.clone()).or_default().insert(key.clone());
                let is_renamed = passing.iter().any(|other| other.values == host.get(key));
                if key.section == "remote" && !is_renamed {
                    report.removed_remotes.push((key.clone(), host.get(key).join(&b' ')));
                }
            }
        }
        Some(Err(error)) => {
            report.failed.push((file.clone(), error.to_string()));
            kept.extend(passing);
        }
        None => {}
    }
    configs.mark_judged(&file, &judged, kept, inside);
}
