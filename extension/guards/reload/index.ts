/**
 * Guards a reload and a change of session. Each loads the project's `.pi/` on the host, and may fail to
 * load this extension again.
 */

import { existsSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { carried } from "../../carried.ts";
import { confirm } from "../../dialogs/ask.ts";
import { PACKAGE_DIR } from "../../link/binaries.ts";
import type { CurrentSession, Session } from "../../session.ts";
import { messageOf, visible } from "../../text.ts";

/** How often files are set aside before it is clear that something keeps putting them back. */
const MAX_ROUNDS = 5;
const ROUND_PAUSE_MS = 200;
const MAX_LISTED = 200;
const LOAD_TITLE = "Load the changed files in .pi/?";
const IF_REFUSED =
	"Pi waits while you review them. Unless you say yes, they are moved aside and this connection's background jobs are killed.";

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
		// Pi clears the screen's notices as it loads.
		for (const text of carried.warnings?.splice(0) ?? []) current().ui.notify("warning", text);
	});

	// Pi waits for this before it reads the project's files again.
	pi.on("session_shutdown", async ({ reason }) => {
		const session = current();
		const { context, projectFiles, supervisor } = session;
		const loadsNothing = reason === "quit" || (reason === "reload" && !context.isProjectTrusted());
		if (loadsNothing || !projectFiles.isExposed) return;
		try {
			// The first check comes while the worker can still kill its jobs; the second, once commands have ended.
			await resolveChanges(session);
			await supervisor.disconnect({ killJobs: false });
			await resolveChanges(session);
		} catch (error) {
			await quit(session, messageOf(error));
		}
	});

	// A new session starts with Pi's default tools, but it can be cancelled.
	const confirmSwitch = async (): Promise<{ cancel: boolean } | undefined> => {
		const { context, projectFiles, router, ui } = current();
		const entry = join(PACKAGE_DIR, "extension", "index.ts");
		const watched = router.choice.host ? [] : existsSync(entry) ? await riskyChanges() : [visible(entry)];
		const review = await projectFiles.review();
		const changed = [...new Set([...formatPaths(review.changed), ...watched])];
		if (changed.length === 0) return undefined;
		const ask = (): Promise<boolean> =>
			confirm(context, "Change session all the same?", describeRisk(changed));
		if (context.hasUI && (await ui.queueDialog(ask))) {
			projectFiles.approve(review);
			return undefined;
		}
		ui.notify("warning", "The session was not changed. Review the changed files, then try again.");
		return { cancel: true };
	};
	pi.on("session_before_switch", confirmSwitch);
	pi.on("session_before_fork", confirmSwitch);
}

/** Returns once each changed file has been approved or set aside. */
async function resolveChanges(session: Session): Promise<void> {
	const { context, projectFiles, supervisor } = session;
	for (let rounds = 0; ; ) {
		const review = await projectFiles.review();
		if (review.changed.length === 0) return;
		const question = `${IF_REFUSED}\n${describeRisk(formatPaths(review.changed))}`;
		if (rounds === 0 && context.hasUI && (await confirm(context, LOAD_TITLE, question))) {
			projectFiles.approve(review);
			continue;
		}
		if (++rounds > MAX_ROUNDS) throw new Error("something keeps putting them back");
		await supervisor.disconnect({ killJobs: true });
		const latest = await projectFiles.review();
		if (latest.changed.length === 0) return;
		const folder = await projectFiles.setAside(latest);
		carried.warnings ??= [];
		carried.warnings.push(
			`These files were not loaded, and are now in ${folder}/:\n${formatPaths(latest.changed).join("\n")}\nMove back the ones that you want.`,
		);
		await sleep(ROUND_PAUSE_MS);
	}
}

/** Quits Pi, and never resolves. Pi would load the files as soon as this returned. */
function quit({ ui }: Session, cause: string): Promise<never> {
	const text = `Pi quits, because the changed files in .pi/ could not be set aside: ${visible(cause)}. Stop the sandbox, and review them before you start Pi here again.`;
	ui.notify("warning", text);
	process.once("exit", () => process.stderr.write(`pi-sbx: ${text}\n`));
	process.kill(process.pid, "SIGTERM");
	return new Promise(() => {});
}

function describeRisk(lines: string[]): string {
	return `Pi would load these changed files on the host, and could go on without the sandbox:\n${lines.join("\n")}`;
}

/** Formats paths as lines. A folder of `.pi` with very many becomes one line, so that it hides no other file. */
function formatPaths(paths: string[]): string[] {
	const groups = Map.groupBy(paths, (path) => path.split("/", 2).join("/"));
	return [...groups].flatMap(([folder, inside]) =>
		(inside.length > MAX_LISTED ? [`${folder}/ (${inside.length} files)`] : inside).map(
			(line) => `  ${visible(line)}`,
		),
	);
}
