//! Answers the extension's questions about sandboxes' names, which it never parses itself.

use std::rc::Rc;

use pi_sbx_base::Problem;
use pi_sbx_base::text::printable;
use pi_sbx_kinds::{Kinds, SandboxId};

use crate::link::{FromController, Offer, RequestId, SandboxName, SharedFolder};

pub fn resolve(kinds: &Kinds, id: RequestId, text: &str, is_typed: bool) -> FromController {
    let parsed = kinds.parse(text).and_then(|sandbox| {
        let (kind, is_bare) = (kinds.of(&sandbox), sandbox.name == text);
        if is_typed && is_bare && !kind.is_installed() {
            let tool = kind.id();
            let what = format!(
                "\"{text}\" is not a command of `/sbx`. If it is a sandbox's name, install {tool} first."
            );
            return Err(Problem::new(what, "`/sbx help` lists the commands, and `/sbx` the sandboxes."));
        }
        Ok(SandboxName::new(&sandbox, kind.capabilities()))
    });
    FromController::Resolved { id, problem: parsed.as_ref().err().map(Problem::to_string), name: parsed.ok() }
}

/// What the `/sbx` menu offers.
pub async fn offers(kinds: Rc<Kinds>, id: RequestId, mut in_use: Option<SandboxId>) -> FromController {
    let (mut offers, mut shared, mut problem) = (Vec::new(), Vec::new(), None);
    for (kind, listing) in kinds.list_all().await {
        let automatic = kinds.is_default(kind.id());
        match listing {
            Ok(sandboxes) => {
                shared.extend(sandboxes.iter().flat_map(|sandbox| SharedFolder::all(&sandbox.mounts)));
                for sandbox in kinds.candidates(sandboxes) {
                    in_use.take_if(|id| *id == sandbox.id);
                    let name = SandboxName::new(&sandbox.id, sandbox.capabilities);
                    offers.push(Offer { name, status: printable(&sandbox.status), automatic });
                }
            }
            Err(failure) if automatic && kind.is_installed() => problem = Some(failure.to_string()),
            Err(_) => {}
        }
    }
    // Some kinds cannot be listed, and are known only by being in use.
    if let Some(id) = in_use {
        let name = SandboxName::new(&id, kinds.of(&id).capabilities());
        offers.push(Offer { name, status: "connected".into(), automatic: false });
    }
    FromController::Offers { id, offers, shared, problem }
}
