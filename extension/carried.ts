/** State that outlives a reload or a change of session. It is global, since both load the extension again. */

import type { Choice, ProcessState } from "./routing/state.ts";

export interface Carried extends ProcessState {
	/** The choice in force when a reload began. */
	choice?: Choice;
	/** The private copy of the session that has just ended. */
	copy?: string;
	/** The tools that were active when a reload began. */
	activeTools?: string[];
	/** The folders that a background job may still write. Some sandboxes keep running after a disconnect. */
	exposedFolders?: string[];
	/** Warnings for the next session to show. */
	warnings?: string[];
}

const KEY = Symbol.for("pi-sbx.carried");
const holder = globalThis as { [KEY]?: Carried };
holder[KEY] ??= { required: process.env.PI_SBX_REQUIRED_SANDBOX || undefined };

export const carried: Carried = holder[KEY];
