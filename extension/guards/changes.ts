/** Tells the user when files have changed that the host would later run or obey. */

import { resolve } from "node:path";
import { CONFIG_DIR_NAME, type ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { PACKAGE_DIR } from "../binaries.ts";
import { isWithin, realPath } from "../host/files.ts";
import type { CurrentSession } from "../session.ts";

const MOST_NAMED = 40;

export interface Changes {
	check(): Promise<void>;
	/** The changed files that decide what Pi loads, this extension included. */
	affectLoading(): Promise<string[]>;
}

export function warnOfChanges(pi: ExtensionAPI, current: CurrentSession): Changes {
	const loaded = new Set<string>();
	let wasSandboxed = true;

	const inspect = async (): Promise<void> => {
		const { router } = current();
		const { cwd, sessionManager } = router.context;
		// What the user had run on the host is their own doing.
		const concernsSandbox = wasSandboxed || !router.choice.host;
		wasSandboxed = !router.choice.host;
		const ignore = [sessionManager.getSessionFile() ?? []].flat().map((file) => resolve(file));
		const { paths = [] } = (await router.running?.ask<"changes">({ type: "inspect", ignore })) ?? {};
		if (paths.length === 0 || !concernsSandbox) return;
		const folders = [resolve(realPath(cwd), CONFIG_DIR_NAME), PACKAGE_DIR];
		for (const path of paths) {
			if (folders.some((folder) => isWithin(resolve(realPath(cwd), path), folder))) loaded.add(path);
		}
		router.notify(
			"warning",
			`These files changed, and the host would run or obey them:\n${named(paths).join("\n")}\nReview them before you reload Pi or use git, a shell or an editor here.`,
		);
	};
	// It fails only if the session or the controller has ended, of which the user is told.
	const check = (): Promise<void> => inspect().catch(() => {});

	pi.on("agent_end", check);
	return { check, affectLoading: () => check().then(() => named([...loaded])) };
}

/** A flood of files in one folder must not push the others out of the list. */
function named(paths: string[]): string[] {
	if (paths.length <= MOST_NAMED) return paths.map((path) => `  ${path}`);
	const groups = Map.groupBy(paths, (path) => path.split("/", 2).join("/"));
	return [...groups]
		.map(([folder, group]) => (group.length > 1 ? `  ${folder}/ (${group.length} files)` : `  ${group[0]}`))
		.slice(0, 10 * MOST_NAMED);
}
