/** Gives the users of `external-sandbox-pi` the tools that their command line gave them. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { CurrentSession } from "../session.ts";
import { TOOL_NAMES } from "./names.ts";

/**
 * They start Pi with `--no-builtin-tools`, which leaves our seven off too. Returns a listener to the status, which
 * turns them on when a server is first selected, however that was done.
 */
export function activateForServer(pi: ExtensionAPI, current: CurrentSession): () => void {
	let isDue = process.argv.some((word) => word === "--no-builtin-tools" || word === "-nbt");
	return () => {
		if (!isDue || !current().router.status.which?.startsWith("http://")) return;
		isDue = false;
		pi.setActiveTools([...new Set([...pi.getActiveTools(), ...TOOL_NAMES])]);
	};
}
