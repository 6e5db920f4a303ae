//! What the `/sbx` menu offers.

use crate::host::Host;
use crate::kinds::{self, DEFAULT_KIND};
use crate::link::{FromController, Offer, RequestId, SharedFolder};
use crate::problem::printable;

pub async fn list(host: &Host, id: RequestId) -> FromController {
    let (mut offers, mut shared, mut problem) = (Vec::new(), Vec::new(), None);
    for (kind, listing) in kinds::list_all(host).await {
        let automatic = kind.id() == DEFAULT_KIND;
        match listing {
            Ok(sandboxes) => {
                shared.extend(sandboxes.iter().flat_map(|sandbox| SharedFolder::all(&sandbox.mounts)));
                offers.extend(kinds::candidates(host, sandboxes).iter().map(|sandbox| Offer {
                    which: sandbox.which.to_string(),
                    status: printable(&sandbox.status),
                    automatic,
                }));
            }
            Err(trouble) if automatic && kind.is_installed(host) => {
                problem = Some(trouble.to_string());
            }
            Err(_) => {}
        }
    }
    FromController::Offers { id, offers, shared, problem }
}
