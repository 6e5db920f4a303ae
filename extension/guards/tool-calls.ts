/** Blocks calls that would bypass the sandbox. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { CurrentSession } from "../session.ts";
import { visible } from "../text.ts";
import { isRouted } from "../tools/names.ts";

export function guardToolCalls(
	pi: ExtensionAPI,
	current: CurrentSession,
	isOurs: (name: string) => boolean,
): void {
	const warned = new Set<string>();
	pi.on("tool_call", ({ toolName, input }) => {
		const { approvals, options, router, ui } = current();
		if (router.choice.host || isOurs(toolName)) return undefined;
		if (!isRouted(toolName)) {
			if (!options.strict) return undefined;
			approvals.record({ tool: toolName, input, settings: {} }, "blocked");
			return { block: true, reason: `${toolName} would run on the host, which --sbx-strict does not allow.` };
		}
		// An extension that loads earlier can replace a tool, and Pi does not report it.
		const owner = pi.getAllTools().find((tool) => tool.name === toolName);
		const reason = visible(
			`${toolName} is blocked, because the extension ${owner?.sourceInfo.path} has taken it over and would run it outside the sandbox. Remove that extension, or turn sandboxing off with \`/sbx off\`.`,
		);
		if (!warned.has(reason)) ui.notify("warning", reason);
		warned.add(reason);
		return { block: true, reason };
	});
}
