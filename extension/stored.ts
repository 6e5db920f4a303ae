/** Stores the user's choices as session entries. Their format is released, so it must not change. */

import { type ExtensionAPI, type ExtensionContext, getAgentDir } from "@earendil-works/pi-coding-agent";
import { isWithin, realPath } from "./host/files.ts";
import type { Choice, SessionFileLocation } from "./routing/state.ts";

const ENTRY_TYPE = "pi-sbx-selection";
/** In an entry, this word is an sbx sandbox's name, as it was in 0.1.0. A server is stored by its URL. */
const EXTERNAL = "external";

export class ChoiceStore {
	readonly #pi: ExtensionAPI;
	readonly #context: ExtensionContext;
	/** The entry that was last loaded or saved. */
	#entryId?: string;

	constructor(pi: ExtensionAPI, context: ExtensionContext) {
		this.#pi = pi;
		this.#context = context;
	}

	/** Returns the last valid choice on the current branch. */
	load(): Choice | undefined {
		const last = this.#lastEntry();
		this.#entryId = last?.id;
		return last?.choice;
	}

	save({ host, which }: Choice): void {
		const server = which === EXTERNAL && process.env.EXTERNAL_SANDBOX_API_URL;
		this.#pi.appendEntry(ENTRY_TYPE, { hostDisabled: host, name: server ? `${EXTERNAL}:${server}` : which });
		this.#entryId = this.#lastEntry()?.id;
	}

	/** Whether the branch now ends with another entry than the one last loaded or saved. */
	hasChanged(): boolean {
		return this.#lastEntry()?.id !== this.#entryId;
	}

	fileLocation(): SessionFileLocation {
		if (this.#context.sessionManager.getSessionFile() === undefined) return "none";
		// The workspace comes first, because it may contain the agent directory.
		if (isSessionFileIn(this.#context, this.#context.cwd)) return "workspace";
		return isSessionFileIn(this.#context, getAgentDir()) ? "agentDir" : "elsewhere";
	}

	#lastEntry(): { id: string; choice: Choice } | undefined {
		for (const entry of this.#context.sessionManager.getBranch().toReversed()) {
			const choice = entry.type === "custom" && entry.customType === ENTRY_TYPE && parseChoice(entry.data);
			if (choice) return { id: entry.id, choice };
		}
		return undefined;
	}
}

/** Whether the session's file is in `folder`, by name or through symlinks. */
export function isSessionFileIn({ sessionManager }: ExtensionContext, folder: string): boolean {
	const file = sessionManager.getSessionFile();
	if (file === undefined) return false;
	return [file, realPath(file)].some((path) => isWithin(path, folder) || isWithin(path, realPath(folder)));
}

function parseChoice(data: unknown): Choice | undefined {
	if (typeof data !== "object" || data === null) return undefined;
	const { hostDisabled, hostFallback, name } = data as Record<string, unknown>;
	const stored = typeof name === "string" && name !== "" ? name : undefined;
	const which = stored === EXTERNAL ? `sbx:${EXTERNAL}` : stored;
	if (hostDisabled === true) return { host: true, which };
	// The earlier implementation wrote this when it fell back by itself, which was never consent.
	if (hostFallback === true) return undefined;
	return hostDisabled === false || which ? { host: false, which } : undefined;
}
