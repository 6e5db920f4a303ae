//! Which changes to a repository's git config may pass from a sandbox to the host.
//!
//! Git on the host runs what its config names. So only listed keys pass, each with a checked value.

use std::collections::BTreeSet;

use pi_sbx_base::git::settings::{Change, Key, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passes,
    /// It decides where the host's git fetches from or pushes to, so the user must agree.
    NeedsApproval,
    Stays,
}

/// What the host's config has, and had.
pub struct Known<'a> {
    pub settings: &'a Settings,
    /// The URL keys that the sandbox has removed. Setting one again is a change of URL.
    pub removed_urls: &'a BTreeSet<Key>,
}

impl Known<'_> {
    /// Whether the remote or the submodule of this key has no URL, and has had none.
    pub fn is_new_url(&self, key: &Key) -> bool {
        let url = url_of(key);
        self.settings.get(&url).is_empty() && !self.removed_urls.contains(&url)
    }
}

pub fn judge(change: &Change, known: &Known) -> Verdict {
    let Change { key, values } = change;
    let Some(name) = str::from_utf8(key.subsection.as_deref().unwrap_or_default()).ok() else {
        return Verdict::Stays;
    };
    let Some(is_valid) = value_check(key, name) else { return Verdict::Stays };
    if !values.iter().all(|value| str::from_utf8(value).is_ok_and(is_valid)) {
        return Verdict::Stays;
    }
    if is_for_partial_fetch(key) && !values.is_empty() {
        return Verdict::NeedsApproval;
    }
    if !is_url(key) || values.is_empty() {
        return Verdict::Passes;
    }
    let are_remote = values.iter().all(|value| str::from_utf8(value).is_ok_and(is_network_url));
    if known.is_new_url(key) && are_remote { Verdict::Passes } else { Verdict::NeedsApproval }
}

/// The `url` of the remote or the submodule that this key belongs to.
pub fn url_of(key: &Key) -> Key {
    Key { name: "url".into(), ..key.clone() }
}

pub fn is_url(key: &Key) -> bool {
    matches!((&key.section[..], &key.name[..]), ("remote" | "submodule", "url" | "pushurl"))
}

/// With either key, git fetches a missing object from that remote whenever it needs one, unasked.
pub fn is_for_partial_fetch(key: &Key) -> bool {
    matches!((&key.section[..], &key.name[..]), ("remote", "promisor" | "partialclonefilter"))
}

/// The remote that a change makes git use. Git takes the name of a remote with no URL for a path, where
/// the sandbox could have put a repository with hooks. So the change may pass only if that remote has a URL.
pub fn needed_remote(Change { key, values }: &Change) -> Option<&[u8]> {
    let last = values.last()?;
    match (&key.section[..], &key.subsection, &key.name[..]) {
        ("branch", _, "remote" | "pushremote") | ("remote", None, "pushdefault") => {
            Some(&last[..]).filter(|name| *name != b".")
        }
        ("remote", Some(name), other) if other != "url" => Some(name),
        _ => None,
    }
}

/// Whether `git clone` writes this into a new repository, and it names no program and no path.
pub fn is_written_by_clone(Change { key, values }: &Change) -> bool {
    let is_listed = matches!(
        &key.to_string()[..],
        "core.repositoryformatversion"
            | "core.bare"
            | "core.logallrefupdates"
            | "core.symlinks"
            | "core.ignorecase"
            | "core.precomposeunicode"
            | "extensions.objectformat"
            | "extensions.refstorage"
            | "extensions.relativeworktrees"
    );
    is_listed && values.iter().all(|value| str::from_utf8(value).is_ok_and(is_word))
}

pub fn is_written_by_sparse_checkout(Change { key, values }: &Change) -> bool {
    matches!(&key.to_string()[..], "core.sparsecheckout" | "core.sparsecheckoutcone" | "index.sparse")
        && values.iter().all(|value| str::from_utf8(value).is_ok_and(is_word))
}

/// The list of keys. `name` is the subsection, or empty.
fn value_check(key: &Key, name: &str) -> Option<fn(&str) -> bool> {
    let has_name = key.subsection.is_some();
    if has_name && (!is_line(name) || (key.section == "remote" && !is_remote_name(name))) {
        return None;
    }
    Some(match (&key.section[..], has_name, &key.name[..]) {
        ("branch", true, "remote" | "pushremote") => |value| value == "." || is_remote_name(value),
        ("branch", true, "merge" | "vscode-merge-base" | "gh-merge-base") => is_ref,
        ("branch", true, "rebase") => is_word,
        ("branch", true, "description") => |value| value.lines().all(|line| line.is_empty() || is_line(line)),
        ("remote", true, "url" | "pushurl") | ("submodule", true, "url") => is_line,
        ("remote", true, "fetch") => is_tracking_refspec,
        ("remote", true, "tagopt") => |value| matches!(value, "--tags" | "--no-tags"),
        ("remote", true, "prune" | "gh-resolved" | "promisor") => is_word,
        ("remote", true, "partialclonefilter") => is_line,
        ("remote", false, "pushdefault") => is_remote_name,
        ("submodule", true, "active" | "ignore" | "fetchrecursesubmodules") => is_word,
        ("submodule", true, "update") => |value| matches!(value, "checkout" | "rebase" | "merge" | "none"),
        ("submodule", true, "branch") => is_ref,
        ("submodule", false, "active") => is_line,
        ("user", false, "name" | "email") => is_line,
        ("pull", false, "rebase" | "ff")
        | ("push", false, "default" | "autosetupremote")
        | ("fetch", false, "prune")
        | ("rerere", false, "enabled")
        | ("core", false, "autocrlf" | "eol" | "filemode")
        | ("lfs", false, "repositoryformatversion")
        | ("lfs", true, "access" | "locksverify") => is_word,
        _ => return None,
    })
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn is_line(text: &str) -> bool {
    !text.is_empty() && !text.starts_with('-') && !text.chars().any(char::is_control)
}

fn is_ref(text: &str) -> bool {
    is_line(text) && !text.contains([' ', ':', '\\']) && !text.contains("..")
}

/// A name that looks like a URL or a path would redirect a command that is given that URL.
fn is_remote_name(text: &str) -> bool {
    text.starts_with(char::is_alphanumeric) && text.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

/// Whether a fetch by it writes only remote-tracking branches, and none of the user's own.
fn is_tracking_refspec(text: &str) -> bool {
    text.split_once(':')
        .is_some_and(|(from, to)| is_ref(from) && is_ref(to) && to.starts_with("refs/remotes/"))
}

/// Whether git reaches it over the network by itself, with no helper program and no option for ssh.
fn is_network_url(url: &str) -> bool {
    let authority = match url.split_once("://") {
        Some(("https" | "http" | "ssh" | "git", rest)) => rest.split('/').next().unwrap_or(rest),
        Some(_) => return false,
        // As in `git@example.com:path`. Two colons name a helper.
        None => match url.split_once(':') {
            Some((authority, path)) if !path.starts_with([':', '-']) => authority,
            _ => return false,
        },
    };
    authority.split('@').all(|part| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]".contains(c))
    })
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn only_listed_keys_with_plain_values_pass() {
        let settings = &Settings::parse(b"[remote \"origin\"]\nurl=https://a.test/r\n").unwrap();
        let removed_urls = &BTreeSet::from([Key::new("remote", Some(b"gone"), "url")]);
        for (text, expected) in [
            ("[remote \"new\"]url=https://b.test/r.git", Passes),
            ("[remote \"new\"]url=git@b.test:me/r.git", Passes),
            ("[submodule \"a/b\"]url=ssh://git@b.test:22/r", Passes),
            ("[remote \"new\"]fetch=+refs/heads/*:refs/remotes/new/*", Passes),
            ("[branch \"fix/é\"]merge=refs/heads/fix/é", Passes),
            ("[remote \"origin\"]url=https://b.test/r", NeedsApproval),
            ("[remote \"origin\"]pushurl=https://b.test/r", NeedsApproval),
            ("[remote \"origin\"]promisor=true", NeedsApproval),
            ("[remote \"origin\"]partialclonefilter=blob:none", NeedsApproval),
            ("[remote \"gone\"]url=https://b.test/r", NeedsApproval),
            ("[remote \"new\"]url=https://b.test/r\nurl=../r", NeedsApproval),
            ("[remote \"new\"]url=./a:b", NeedsApproval),
            ("[remote \"new\"]url=a/b:c", NeedsApproval),
            ("[remote \"new\"]url=file:///r", NeedsApproval),
            ("[remote \"new\"]url=ext::sh -c x", NeedsApproval),
            ("[remote \"new\"]url=helper://b.test/r", NeedsApproval),
            ("[remote \"new\"]url=ssh://-oProxyCommand=x/r", NeedsApproval),
            ("[remote \"new\"]url=ssh://me@%2do/r", NeedsApproval),
            ("[remote \"new\"]url=--upload-pack=x", Stays),
            ("[remote \"https://a.test/r\"]url=https://b.test/r", Stays),
            ("[remote \"new\"]fetch=+refs/heads/*:refs/heads/*", Stays),
            ("[remote \"new\"]uploadpack=x", Stays),
            ("[remote \"new\"]vcs=x", Stays),
            ("[branch \"a\"]remote=ext::sh", Stays),
            ("[branch \"a\"]mergeoptions=-s x", Stays),
            ("[submodule \"a\"]update=!x", Stays),
            ("[core]hookspath=x", Stays),
            ("[core \"a\"]eol=lf", Stays),
            ("[include]path=x", Stays),
            ("[extensions]worktreeconfig=true", Stays),
        ] {
            let changes = Settings::parse(text.as_bytes()).unwrap().changes_since(&Settings::default());
            assert_eq!(judge(&changes[0], &Known { settings, removed_urls }), expected, "{text}");
        }
    }
}
