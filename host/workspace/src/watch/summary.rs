//! Lists changed paths in a bounded number of lines, so that many changes in one folder hide no others.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pi_sbx_base::text::printable;

const MAX_IN_A_FOLDER: usize = 20;
const MAX_LINES: usize = 400;

pub fn lines<'a>(paths: impl Iterator<Item = &'a PathBuf>, cwd: &Path) -> Vec<String> {
    let mut groups: BTreeMap<_, Vec<&Path>> = BTreeMap::new();
    for path in paths.map(|path| path.strip_prefix(cwd).unwrap_or(path)) {
        groups.entry(path.iter().next()).or_default().push(path);
    }
    let shown = |path: &Path| printable(&path.to_string_lossy());
    let mut lines = Vec::new();
    for group in groups.values() {
        if group.len() <= MAX_IN_A_FOLDER {
            lines.extend(group.iter().copied().map(shown));
        } else {
            let holder = group[0].ancestors().find(|up| group.iter().all(|path| path.starts_with(up)));
            lines.push(format!("{}/ ({} files)", shown(holder.unwrap_or(group[0])), group.len()));
        }
    }
    if lines.len() > MAX_LINES {
        let more = lines.split_off(MAX_LINES).len();
        lines.push(format!("and {more} more"));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_hides_nothing_in_another_folder() {
        let flood = (0..19_000).map(|n| format!("/w/.agents/skills/{n}/x"));
        let paths: Vec<_> = flood.chain(["/w/.git/hooks/pre-commit".into()]).map(PathBuf::from).collect();
        assert_eq!(
            lines(paths.iter(), "/w".as_ref()),
            [".agents/skills/ (19000 files)", ".git/hooks/pre-commit"]
        );
    }

    #[test]
    fn the_list_is_bounded() {
        let paths: Vec<_> = (0..1000).map(|n| PathBuf::from(format!("/w/{n}"))).collect();
        assert_eq!(lines(paths.iter(), "/w".as_ref())[MAX_LINES..], ["and 600 more"]);
    }
}
