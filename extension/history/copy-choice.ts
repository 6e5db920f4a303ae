/** Which private copy the session works on. It is stored as a session entry, so it resumes with the session. */

import { randomBytes } from "node:crypto";
import type { ExtensionAPI, ExtensionContext, SessionStartEvent } from "@earendil-works/pi-coding-agent";
import { carried } from "../carried.ts";
import type { CopySwitch } from "../generated.ts";
import type { Options } from "../options.ts";

const ENTRY_TYPE = "pi-sbx-copy";

export class CopyChoice {
	readonly #pi: ExtensionAPI;
	readonly #isAskedFor: boolean;
	#id?: string;

	/** A reload keeps a `/sbx copy off`, and any other start does not. */
	constructor(
		pi: ExtensionAPI,
		context: ExtensionContext,
		{ copy: isAskedFor, parentCopy }: Options,
		reason: SessionStartEvent["reason"],
	) {
		this.#pi = pi;
		this.#isAskedFor = isAskedFor;
		// Every branch counts. Going back in the conversation must not lead tools to the project.
		const entry = context.sessionManager
			.getEntries()
			.findLast((entry) => entry.type === "custom" && entry.customType === ENTRY_TYPE);
		const stored = entry?.type === "custom" ? (entry.data as { id?: unknown } | undefined)?.id : undefined;
		// The controller refuses what is no id. A subagent's session may be a fork of its parent's, which holds that copy.
		if (stored !== undefined && stored !== null && stored !== parentCopy)
			this.#id = String(stored).slice(0, 40).toWellFormed();
		// A session that follows one on a copy must not slip back to the project.
		else if (reason === "fork" && carried.copy) this.#set(carried.copy);
		else if ((reason === "new" && carried.copy) || (isAskedFor && !(reason === "reload" && entry)))
			this.#set(newId());
	}

	get id(): string | undefined {
		return this.#id;
	}

	/** With `--sbx-copy`, a new copy follows one that was discarded. */
	switch(change: CopySwitch): void {
		if (typeof change === "object") this.#set(change.use);
		else this.#set(change === "new" || (change === "discarded" && this.#isAskedFor) ? newId() : undefined);
	}

	#set(id: string | undefined): void {
		this.#id = id;
		this.#pi.appendEntry(ENTRY_TYPE, { version: 1, id: id ?? null });
	}
}

function newId(): string {
	return randomBytes(4).toString("hex");
}
