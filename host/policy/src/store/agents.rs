//! Loads the roster from the user's and the project's `subagents.json`, and from other extensions.

use std::path::Path;

use pi_sbx_base::Problem;
use pi_sbx_base::paths::canonical;

use super::PolicyStore;
use crate::agents::{AGENTS_FILE, Roster, parse, parse_registered};
use crate::approvals::{Approval, ApprovalScope};
use crate::files::{self, hex_digest};
use crate::merge::Unapproved;

const PAGE: &str = "docs/agents.md";

impl PolicyStore {
    /// `registered` has other extensions' agents, each a name and its definition in JSON. The files override them.
    pub fn roster(&self, registered: &[(String, String)]) -> Result<Roster, Problem> {
        let mut roster = Roster::default();
        for (name, definition) in registered {
            match parse_registered(name, definition) {
                Ok(parsed) => _ = roster.add(parsed, true),
                Err(error) => {
                    roster.warnings.push(format!("An extension's agent is left out: {}", error.sentence()))
                }
            }
        }
        for file in files::find_named(&self.project, AGENTS_FILE) {
            let bytes = file.bytes(PAGE)?;
            let parsed = parse(&bytes, &file.name).map_err(|error| error.in_file(&file.name, PAGE))?;
            let approval = Approval::Agents(hex_digest(&bytes));
            let project = file.project.clone().unwrap_or_else(|| self.project.workspace.clone());
            let is_trusted = self.is_out_of_reach(&file)
                || self.approvals.read().of(&self.names_of(&project)).any(|(each, _)| *each == approval);
            let entries = roster.add(parsed, is_trusted);
            if !entries.is_empty() {
                roster.unapproved.push(Unapproved::new(file.path, file.name, entries, approval, project));
            }
        }
        Ok(roster)
    }

    /// Takes back each approval of the `subagents.json` at this path, whatever it held then.
    pub(super) fn revoke_agents(&self, path: &Path) -> Result<Vec<(Approval, ApprovalScope)>, Problem> {
        let folder = path.ancestors().nth(2).filter(|_| path.ends_with(Path::new(".pi").join(AGENTS_FILE)));
        let names = self.names_of(&folder.map_or_else(|| self.project.workspace.clone(), canonical));
        self.approvals.for_project(names).revoke(|approval| matches!(approval, Approval::Agents(_)))
    }
}
