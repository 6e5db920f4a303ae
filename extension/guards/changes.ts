/** Warns the user of changes to files that can run code on their computer. */

import { resolve } from "node:path";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { CurrentSession } from "../session.ts";

export interface Changes {
	check(): Promise<void>;
	/** Checks before the sandbox acts, so that what the host changed while it was idle is not taken for its work. */
	catchUp(): Promise<void>;
	/** The changed files that decide what Pi loads, this extension included. */
	affectLoading(): Promise<string[]>;
}

export function warnOfChanges(pi: ExtensionAPI, current: CurrentSession): Changes {
	const loaded = new Set<string>();
	let wasSandboxed = true;

	const inspect = async (catchesUp: boolean): Promise<void> => {
		const { context, router, supervisor, ui } = current();
		const { sessionManager } = context;
		// Changes made in host mode are not reported, since no sandbox made them.
		const concernsSandbox = wasSandboxed || !router.choice.host;
		wasSandboxed = !router.choice.host;
		const ignore = [sessionManager.getSessionFile() ?? []].flat().map((file) => resolve(file));
		const changes = await supervisor.running?.ask<"changes">({ type: "inspect", ignore, catchesUp });
		if (!changes?.paths.length || !concernsSandbox) return;
		for (const line of changes.loaded) loaded.add(line);
		ui.notify(
			"warning",
			`These files changed, and they can run code on your computer:\n${indented(changes.paths).join("\n")}\nReview them before you reload Pi or use git, a shell or an editor here.`,
		);
	};
	// Errors are ignored. They mean that the session or the controller has ended, which is reported elsewhere.
	const check = (catchesUp = false): Promise<void> => inspect(catchesUp).catch(() => {});

	// In any other sandbox, something may run at all times.
	const inspectIfExclusive = async (): Promise<void> =>
		current().router.status.capabilities?.isExclusive ? inspect(true) : undefined;
	const catchUp = (): Promise<void> => inspectIfExclusive().catch(() => {});

	pi.on("agent_start", catchUp);
	pi.on("agent_end", () => check());
	// A reload checks once more, because the next controller starts from the files as they then are. Any other
	// end waits for the warnings that are still due.
	pi.on("session_shutdown", ({ reason }) => (reason === "reload" ? check(true) : catchUp()));
	return { check, catchUp, affectLoading: () => check().then(() => indented([...loaded])) };
}

function indented(lines: string[]): string[] {
	return lines.map((line) => `  ${line}`);
}
