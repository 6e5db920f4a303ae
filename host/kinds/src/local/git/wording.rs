//! What the user is asked, and what they and the model are told, about changes to git's config.

use std::path::Path;

use pi_sbx_base::git::layout::SET_ASIDE;
use pi_sbx_base::text::{listed, printable};
use pi_sbx_policy::git_keys;

use super::write_back::{Proposal, Report};

/// The limits on one question. A change that it could not show in full is not approved.
const MAX_URLS: usize = 300;
const MAX_URL_BYTES: usize = 2000;
const MAX_NAMED: usize = 20;

pub const OPTIONS: [(&str, bool); 2] =
    [("No, keep it in the sandbox", false), ("Yes, change it on the host too", true)];

/// The question about all the URLs that need approval, if there are any and they can be shown.
pub fn question(proposals: &[Proposal], workspace: &Path) -> Option<String> {
    let shown = |values: &[Vec<u8>]| printable(&String::from_utf8_lossy(&values.join(&b' ')));
    let mut rows = Vec::new();
    for proposal in proposals {
        let file =
            printable(&proposal.file.strip_prefix(workspace).unwrap_or(&proposal.file).to_string_lossy());
        for change in proposal.needing_approval() {
            let before = match proposal.host.get(&change.key) {
                [] => String::new(),
                values => format!(", in place of {}", shown(values)),
            };
            rows.push(format!(
                "\n  {file}: {} = {}{before}",
                printable(&change.key.to_string()),
                shown(&change.values)
            ));
        }
    }
    let can_be_shown =
        (1..=MAX_URLS).contains(&rows.len()) && rows.iter().all(|row| row.len() <= MAX_URL_BYTES);
    let mut keys = proposals.iter().flat_map(Proposal::needing_approval).map(|change| &change.key);
    let partial = match keys.any(git_keys::is_for_partial_fetch) {
        true => {
            " After a fetch with --filter it needs these keys, and then fetches missing objects by itself."
        }
        false => "",
    };
    can_be_shown.then(|| {
        format!(
            "The sandbox changed where git fetches and pushes. Change it on the host too?{}\nGit on the host will use \
             your credentials there, and a local or ext:: URL can run code on your computer.{partial}",
            rows.concat()
        )
    })
}

impl Report {
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        let mut add = |mut names: Vec<String>, text: &str| {
            names.sort();
            names.dedup();
            notes.extend(
                (!names.is_empty()).then(|| format!("{text}: {}.", printable(&listed(&names, MAX_NAMED)))),
            );
        };
        add(
            self.unlisted.iter().map(ToString::to_string).collect(),
            "Only listed keys of git's config, with plain values, reach the host, because git there runs what its \
             config names. The user can set the others on the host. These hold only in the sandbox, until it restarts",
        );
        add(
            self.unapproved.iter().map(ToString::to_string).collect(),
            "A changed, local or ext:: URL reaches the host's git config only if the user approves it, and so do the \
             keys that go with it. These hold only in the sandbox, until it restarts",
        );
        add(
            self.reset.iter().map(|file| file.display().to_string()).collect(),
            "The sandbox's copy of git's config was not valid, and has been reset to the host's",
        );
        if self.has_restored_file_mode {
            notes.push(
                "`git init` cannot test file modes in an existing repository here, so it turned core.fileMode off. \
                 It is on again. If this command added files too, check their modes with `git diff --summary`."
                    .into(),
            );
        }
        notes.extend(self.failures().chain(self.sparse_checkout()).chain(self.partial_fetch()));
        notes
    }

    pub fn warnings(&self) -> Vec<String> {
        let row = |(key, url): &(_, Vec<u8>)| format!("{key} = {}", String::from_utf8_lossy(url));
        let removed: Vec<_> = self.removed_remotes.iter().map(row).collect();
        let removal = (!removed.is_empty()).then(|| {
            format!("The sandbox removed this from git's config: {}", printable(&listed(&removed, MAX_NAMED)))
        });
        self.failures().chain(removal).chain(self.sparse_checkout()).chain(self.partial_fetch()).collect()
    }

    fn sparse_checkout(&self) -> Option<String> {
        self.unlisted.iter().any(|key| key.to_string() == "extensions.worktreeconfig").then(|| {
            "If the sandbox made this a sparse checkout, git on the host does not know it, though the files are gone \
             there too. `git sparse-checkout set` or `disable` on the host mends that."
                .into()
        })
    }

    fn partial_fetch(&self) -> Option<String> {
        self.unapproved.iter().chain(&self.unlisted).any(git_keys::is_for_partial_fetch).then(|| {
            "If the sandbox fetched with --filter, the repository lacks objects, and git on the host does not know where \
             to get them. `git config remote.NAME.promisor true` on the host, with that remote's name, mends that."
                .into()
        })
    }

    fn failures(&self) -> impl Iterator<Item = String> {
        self.failed.iter().map(|(file, why)| {
            printable(&format!(
                "The changes to {} hold only in the sandbox, since the host's could not be written: {why}.",
                file.display()
            ))
        })
    }
}

/// For the user and the model alike.
pub fn set_aside(names: &[String]) -> String {
    format!(
        "A new submodule or worktree had hooks or settings that git on the host would run. They now end in .{SET_ASIDE}, so \
         they have no effect there: {}.",
        listed(names, MAX_NAMED)
    )
}
