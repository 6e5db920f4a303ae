/** If this extension does not come back after a reload or a change of session, Pi's host tools do. */

import { existsSync } from "node:fs";
import { join } from "node:path";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { PACKAGE_DIR } from "../binaries.ts";
import { carried } from "../carried.ts";
import type { CurrentSession } from "../session.ts";
import { visible } from "../text.ts";

export function guardReload(
	pi: ExtensionAPI,
	current: CurrentSession,
	riskyChanges: () => Promise<string[]>,
): void {
	// A reload cannot be cancelled, but it keeps the list of active tools: leave it empty.
	pi.on("session_shutdown", ({ reason }) => {
		if (reason !== "reload" || current().router.choice.host) return;
		carried.activeTools = pi.getActiveTools();
		pi.setActiveTools([]);
	});
	pi.on("session_start", ({ reason }) => {
		if (reason === "reload" && carried.activeTools) {
			pi.setActiveTools([...new Set([...carried.activeTools, ...pi.getActiveTools()])]);
		}
		carried.activeTools = undefined;
	});

	// A new session starts with Pi's default tools, but it can be cancelled.
	const confirmSwitch = async (): Promise<{ cancel: boolean } | undefined> => {
		const { router } = current();
		if (router.choice.host) return undefined;
		const entry = join(PACKAGE_DIR, "extension", "index.ts");
		const changed = existsSync(entry) ? await riskyChanges() : [visible(entry)];
		if (changed.length === 0) return undefined;
		const risk = `Pi would load these changed files on the host, and could go on without the sandbox:\n${changed.join("\n")}`;
		const confirm = (): Promise<boolean> => router.context.ui.confirm("Change session all the same?", risk);
		if (router.context.hasUI && (await router.inTurn(confirm))) return undefined;
		router.notify("warning", "The session was not changed. Review the changed files, then try again.");
		return { cancel: true };
	};
	pi.on("session_before_switch", confirmSwitch);
	pi.on("session_before_fork", confirmSwitch);
}
