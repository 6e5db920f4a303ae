//! What can be told from the text of a command. It decides only where a note goes, never what is allowed.

use pi_sbx_policy::AccessPlan;

fn words(command: &str) -> Vec<&str> {
    command
        .split(|c: char| c.is_whitespace() || ";&|()".contains(c))
        .filter(|word| !word.is_empty())
        .collect()
}

pub fn runs_git(command: &str) -> bool {
    words(command).contains(&"git")
}

/// Git LFS installs its hooks by itself and says nothing if it cannot. A push then sends only the pointers.
pub fn missing_lfs_hook(plan: &AccessPlan, command: &str) -> Option<String> {
    let words = words(command);
    let pushes = (0..words.len())
        .any(|at| matches!(words[at..], ["git", "push", ..] | ["git", "-c" | "-C", _, "push", ..]));
    let store = plan.git_store.as_ref().filter(|_| pushes && !command.contains("lfs push"))?;
    let has_objects = store.join("lfs/objects").read_dir().is_ok_and(|mut entries| entries.next().is_some());
    (has_objects && !store.join("hooks/pre-push").exists()).then(|| {
        "This repository has files in Git LFS, and no pre-push hook in .git/hooks, where the sandbox cannot install \
         one. Unless core.hooksPath has it, `git push` does not upload them: run `git lfs push --all REMOTE` too. \
         The user can run `git lfs install` on the host."
            .into()
    })
}
