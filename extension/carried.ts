/** State that outlives a reload or a change of session. It is global, since both load the extension again. */

import { PARENT_VARIABLE } from "./delegation/parent.ts";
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
	/** The role and the limit that the user has chosen. A fork may lack the entries that store them. */
	agents?: { role?: string; maxSubagents?: number };
	hasNamedHostTools?: boolean;
	/** The variable of a parent Pi, as this process got it. Later it holds what this Pi passes on. */
	parent?: string;
}

const KEY = Symbol.for("pi-sbx.carried");
const holder = globalThis as { [KEY]?: Carried };
holder[KEY] ??= {
	required: process.env.PI_SBX_REQUIRED_SANDBOX || undefined,
	parent: process.env[PARENT_VARIABLE] || undefined,
};

export const carried: Carried = holder[KEY];
