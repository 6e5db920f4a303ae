/** Keeps a host file out of the prompt when `AGENTS.md` or another context file is a symlink to it. */

import { basename, dirname, join } from "node:path";
import { type ExtensionAPI, getAgentDir } from "@earendil-works/pi-coding-agent";
import { isWithin, realPath } from "../host/files.ts";
import { readRegularFile } from "../host/no-follow.ts";
import { mayHideFiles } from "../routing/state.ts";
import type { Services } from "../services.ts";
import type { CurrentSession } from "../session.ts";
import { visible } from "../text.ts";

interface ContextFile {
	path: string;
	content: string;
}

export function guardContextFiles(pi: ExtensionAPI, current: CurrentSession): void {
	/**
	 * Contents that passed the check, each read once as in Pi. A failed file is retried, as more mounts
	 * may be known.
	 */
	const verified = new Map<string, string>();
	const warned = new Set<string>();

	const check = async (services: Services, file: ContextFile): Promise<ContextFile[]> => {
		const { router, ui } = services;
		const key = `${mayHideFiles(router.state)} ${file.path}`;
		const content = verified.get(key) ?? (await safeContent(services, file));
		if (content !== undefined) {
			verified.set(key, content);
			return [{ ...file, content }];
		}
		if (router.status.sandbox && !warned.has(file.path)) {
			warned.add(file.path);
			const problem = `${file.path} is left out of the prompt, because it does not lead to a file that the sandbox may read.`;
			ui.notify("warning", `${visible(problem)} If you made it a symlink, replace it with a copy.`);
		}
		return [];
	};

	pi.on("before_agent_start", async ({ systemPromptOptions: prompt }) => {
		const session = current();
		if (session.router.choice.host) return;
		const files = prompt.contextFiles;
		prompt.contextFiles = [];
		for (const file of files) prompt.contextFiles.push(...(await check(session, file)));
	});
}

async function safeContent(
	{ context, router }: Services,
	{ path, content }: ContextFile,
): Promise<string | undefined> {
	const location = join(realPath(dirname(path)), basename(path));
	const cwd = realPath(context.cwd);
	const writable = [
		cwd,
		...router.state.folders.filter((folder) => folder.writable).map((folder) => folder.host),
	];
	const inWorkspace = writable.some((folder) => isWithin(location, folder));
	// Until the mounts are known, a folder above the working directory may be one of them.
	if (!inWorkspace && (router.status.sandbox || isWithin(location, realPath(getAgentDir())))) return content;
	const real = realPath(path);
	const mounted = [cwd, ...router.state.folders.map((folder) => folder.host)].some((folder) =>
		isWithin(real, folder),
	);
	if (!mounted && dirname(real) !== dirname(location)) return undefined;
	try {
		if (real !== location && mayHideFiles(router.state))
			await router.call({ tool: { name: "read", limit: 1 }, path: real, givenPath: real });
		// The file is read again. Pi may have read it through a symlink that is gone now.
		return readRegularFile(real)
			.toString("utf8")
			.replace(/^\uFEFF/, "");
	} catch {
		return undefined;
	}
}
