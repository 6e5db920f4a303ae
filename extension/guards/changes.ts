/** Tells the user when files have changed that the host would later run or obey. */

import { resolve } from "node:path";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { CurrentSession } from "../session.ts";

export interface Changes {
	check(): Promise<void>;
	/** The changed files that decide what Pi loads, this extension included. */
	affectLoading(): Promise<string[]>;
}

export function warnOfChanges(pi: ExtensionAPI, current: CurrentSession): Changes {
	const loaded = new Set<string>();
	let wasSandboxed = true;

	const inspect = async (): Promise<void> => {
		const { context, router, supervisor, ui } = current();
		const { sessionManager } = context;
		// What the user had run on the host is their own doing.
		const concernsSandbox = wasSandboxed || !router.choice.host;
		wasSandboxed = !router.choice.host;
		const ignore = [sessionManager.getSessionFile() ?? []].flat().map((file) => resolve(file));
		const changes = await supervisor.running?.ask<"changes">({ type: "inspect", ignore });
		if (!changes?.paths.length || !concernsSandbox) return;
		for (const line of changes.loaded) loaded.add(line);
		ui.notify(
			"warning",
			`These files changed, and the host would run or obey them:\n${indented(changes.paths).join("\n")}\nReview them before you reload Pi or use git, a shell or an editor here.`,
		);
	};
	// It fails only if the session or the controller has ended, of which the user is told.
	const check = (): Promise<void> => inspect().catch(() => {});

	pi.on("agent_end", check);
	// The next controller takes the files as it finds them.
	pi.on("session_shutdown", ({ reason }) => (reason === "reload" ? check() : undefined));
	return { check, affectLoading: () => check().then(() => indented([...loaded])) };
}

function indented(lines: string[]): string[] {
	return lines.map((line) => `  ${line}`);
}
