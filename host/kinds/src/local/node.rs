//! Node 22 warns, in every program, that the support for proxies which `NODE_USE_ENV_PROXY` asks for is experimental.
//!
//! A preloaded script drops that one warning. Node 18 refuses to start with `--disable-warning` in `NODE_OPTIONS`,
//! and `NODE_NO_WARNINGS` would hide the project's own warnings too.

use std::path::Path;

use pi_sbx_base::files::read_bounded;
use pi_sbx_policy::AccessPlan;

use super::environment::{Variables, prepend};
use super::layers::Files;
use super::runtimes;

const COLLECTIONS: [&str; 4] = [
    ".asdf/installs/nodejs",
    ".local/share/mise/installs/node",
    ".nvm/versions/node",
    ".volta/tools/image/node",
];
const MAX_HEADER_BYTES: u64 = 64 << 10;
const SCRIPT_PATH: &str = "/.pi-sbx/node.cjs";
const SCRIPT: &str = r#"// Drops Node 22's warning about the sandbox's own NODE_USE_ENV_PROXY, which is due in the next tick.
if (process.versions.node.startsWith("22.")) {
	const { emit } = process;
	const filter = function (name, warning) {
		if (name !== "warning" || warning.code !== "UNDICI-EHPA") return emit.apply(this, arguments);
		if (process.emit === filter) process.emit = emit;
		return false;
	};
	process.emit = filter;
}
"#;

pub fn hide_proxy_warning(files: &mut Files, variables: &mut Variables, plan: &AccessPlan) {
    if runtimes::find(plan, "node", &COLLECTIONS).iter().any(|prefix| may_be_node_22(prefix)) {
        files.insert(SCRIPT_PATH.into(), SCRIPT.into());
        prepend(variables, "NODE_OPTIONS", &format!("--require={SCRIPT_PATH}"));
    }
}

/// One without its headers, such as a version manager's shim, may be any version.
fn may_be_node_22(prefix: &Path) -> bool {
    let header =
        read_bounded(&prefix.join("include/node/node_version.h"), MAX_HEADER_BYTES).unwrap_or_default();
    let header = String::from_utf8_lossy(&header);
    let major = header.lines().find_map(|line| line.strip_prefix("#define NODE_MAJOR_VERSION "));
    major.is_none_or(|major| major.trim() == "22")
}
