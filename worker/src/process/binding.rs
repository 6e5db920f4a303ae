//! Keeps commands from binding TCP ports, with Landlock. The worker itself still can, for the host's ports.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use landlock::{AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated, RulesetError};

static IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// Forbids it for all that a later fork server starts. Returns whether the kernel can.
pub fn forbid_binding() -> bool {
    let is_supported = ruleset().is_ok();
    IS_FORBIDDEN.store(is_supported, Ordering::Relaxed);
    is_supported
}

/// Puts that into force for this process and its children.
pub(super) fn enforce() -> io::Result<()> {
    if IS_FORBIDDEN.load(Ordering::Relaxed) {
        ruleset().and_then(RulesetCreated::restrict_self).map_err(io::Error::other)?;
    }
    Ok(())
}

fn ruleset() -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessNet::BindTcp)?
        .create()
}
