/** Blocks calls that would go around the sandbox. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { TSchema } from "typebox";
import type { CurrentSession } from "../session.ts";
import { visible } from "../text.ts";
import { isRouted, type ToolName } from "../tools/names.ts";

export function guardToolCalls(
	pi: ExtensionAPI,
	current: CurrentSession,
	ours: Record<ToolName, TSchema>,
): void {
	const told = new Set<string>();
	pi.on("tool_call", ({ toolName, input }) => {
		const { approvals, options, router, ui } = current();
		if (router.choice.host) return undefined;
		if (!isRouted(toolName)) {
			if (!options.strict) return undefined;
			approvals.note({ tool: toolName, input, settings: {} }, "blocked");
			return { block: true, reason: `${toolName} would run on the host, which --sbx-strict does not allow.` };
		}
		// An extension that loads earlier can take a tool over without a word from Pi.
		const owner = pi.getAllTools().find((tool) => tool.name === toolName);
		if (owner?.parameters === ours[toolName]) return undefined;
		const reason = visible(
			`${toolName} is blocked, because the extension ${owner?.sourceInfo.path} has taken it over and would run it outside the sandbox. Remove that extension, or turn sandboxing off with \`/sbx off\`.`,
		);
		if (!told.has(reason)) ui.notify("warning", reason);
		told.add(reason);
		return { block: true, reason };
	});
}
