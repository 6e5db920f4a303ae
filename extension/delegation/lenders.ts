/** The sessions of this process that lend their sandbox to other extensions' subagents. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

/** Makes a subagent's tools run in the lender's sandbox. It is given the subagent's own `pi`. */
export type Lender = (child: ExtensionAPI) => void;

// It is global, since each subagent loads its own instance of this module.
const KEY = Symbol.for("pi-sbx.lenders.v1");
const holder = globalThis as { [KEY]?: Set<Lender> };
holder[KEY] ??= new Set();

export const lenders: Set<Lender> = holder[KEY];

const LOADED_EVENT = "pi-sbx:is-loaded";

/** Says so to a pi-sbx that loads later in the same subagent, as an installed one does. */
export function markLoaded(pi: ExtensionAPI): void {
	pi.events.on(LOADED_EVENT, (answer) => (answer as () => void)());
}

export function isLoadedAlready(pi: ExtensionAPI): boolean {
	let isLoaded = false;
	pi.events.emit(LOADED_EVENT, () => {
		isLoaded = true;
	});
	return isLoaded;
}
