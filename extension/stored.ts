/** Selections as session entries. */

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Choice } from "./router.ts";

const ENTRY_TYPE = "pi-sbx-selection";

export interface StoredChoice extends Choice {
	entryId: string;
}

export function storeChoice(pi: ExtensionAPI, { host, which }: Choice): void {
	pi.appendEntry(ENTRY_TYPE, { hostDisabled: host, name: which });
}

/** The last recognised one on the current branch. */
export function storedChoice(context: ExtensionContext): StoredChoice | undefined {
	for (const entry of context.sessionManager.getBranch().toReversed()) {
		const choice = entry.type === "custom" && entry.customType === ENTRY_TYPE && recognise(entry.data);
		if (choice) return { ...choice, entryId: entry.id };
	}
	return undefined;
}

function recognise(data: unknown): Choice | undefined {
	if (typeof data !== "object" || data === null) return undefined;
	const { hostDisabled, hostFallback, name } = data as Record<string, unknown>;
	const which = typeof name === "string" && name !== "" ? name : undefined;
	if (hostDisabled === true) return { host: true, which };
	// The earlier implementation wrote this when it fell back by itself, which was never consent.
	if (hostFallback === true) return undefined;
	return hostDisabled === false || which ? { host: false, which } : undefined;
}
