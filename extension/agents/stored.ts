/** Whether agents are in use, and the role and the limit that are stored with the session. */

import { dirname, join } from "node:path";
import { type ExtensionAPI, type ExtensionContext, getAgentDir } from "@earendil-works/pi-coding-agent";
import { MAX_SUBAGENTS } from "../generated.ts";
import { isPresent, realPath } from "../host/files.ts";

export const DEFAULT_ROLE = "build";
export const TASK_ENTRY = "pi-sbx-task";
export const RESULT_MESSAGE = "pi-sbx-task-result";
const CHOICE_ENTRY = "pi-sbx-agent";
const FILE = "subagents.json";

export interface AgentChoice {
	role?: string;
	maxSubagents?: number;
}

/** The controller decides which of the files above the working directory count. */
export function hasAgentsFile(cwd: string): boolean {
	for (let folder = realPath(cwd); !isPresent(join(folder, ".pi", FILE)); folder = dirname(folder)) {
		if (folder === dirname(folder)) return isPresent(join(getAgentDir(), FILE));
	}
	return true;
}

export function hasAgentEntries({ sessionManager }: ExtensionContext): boolean {
	return sessionManager
		.getEntries()
		.some((entry) => entry.type === "custom" && [CHOICE_ENTRY, TASK_ENTRY].includes(entry.customType));
}

/** Every branch counts. Going back in the conversation must not end `plan`. */
export function loadChoice({ sessionManager }: ExtensionContext): AgentChoice {
	const entry = sessionManager
		.getEntries()
		.findLast((entry) => entry.type === "custom" && entry.customType === CHOICE_ENTRY);
	const { role, maxSubagents } = ((entry?.type === "custom" && entry.data) || {}) as Record<string, unknown>;
	return {
		role: typeof role === "string" ? role.slice(0, 100) : undefined,
		maxSubagents: isLimit(maxSubagents) ? maxSubagents : undefined,
	};
}

export function saveChoice(pi: ExtensionAPI, choice: AgentChoice): void {
	pi.appendEntry(CHOICE_ENTRY, { version: 1, ...choice });
}

export function isLimit(value: unknown): value is number {
	return Number.isInteger(value) && Number(value) >= 0 && Number(value) <= MAX_SUBAGENTS;
}
