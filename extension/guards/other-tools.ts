/** Other extensions' tools, which run on the host: the notice that names them, their rules, and delegation. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { carried } from "../carried.ts";
import type { CallTarget } from "../generated.ts";
import type { CurrentSession } from "../session.ts";
import { messageOf, visible } from "../text.ts";
import { isRouted } from "../tools/names.ts";
import type { ToolCall } from "../tools/route.ts";

/** The names that the known extensions give a tool that starts subagents. */
const DELEGATION =
	/^(agent|task|delegate|(spawn|run|launch|dispatch)?_?sub_?agents?(_?workflow)?|(spawn|run|launch|dispatch)_?agents?)$/i;
const MAX_NAMED = 20;

export interface OtherTools {
	/** Whether pi-sbx itself carries out the tool of this name. */
	isOurs(name: string): boolean;
	permit(
		call: ToolCall,
		target: CallTarget | undefined,
		isNeeded: boolean,
	): Promise<{ lacksConsent: boolean }> | undefined;
}

export function guardOtherTools(
	pi: ExtensionAPI,
	current: CurrentSession,
	{ isOurs, permit }: OtherTools,
): void {
	const warned = new Set<string>();
	pi.on("tool_call", async ({ toolName: tool, input }, { signal }) => {
		const { approvals, context, router, ui } = current();
		// While sandboxed, a tool that has been taken over is blocked before this.
		if ((isRouted(tool) && !router.choice.host) || isOurs(tool)) return undefined;
		const delegates = !router.choice.host && DELEGATION.test(tool);
		// One that has taken over a tool of Pi's gets that tool's rules.
		const target = isRouted(tool) ? undefined : ({ kind: delegates ? "delegation" : "hostTool" } as const);
		const record = { tool, input, settings: {} };
		let lacksConsent = true;
		try {
			const call = { tool, input, place: "host", signal } as const;
			lacksConsent = (await permit(call, target, delegates && context.mode === "tui"))?.lacksConsent ?? true;
		} catch (error) {
			if (delegates) approvals.record(record, "denied");
			return { block: true, reason: messageOf(error) };
		}
		if (!delegates) return undefined;
		approvals.record(record, lacksConsent ? "unasked" : "allowed");
		if (lacksConsent && !warned.has(tool)) {
			warned.add(tool);
			const text = `${tool} belongs to another extension, and runs on the host unasked. Its subagents may run there too. A permission rule for ${tool} in subagents.json allows or denies it, and --sbx-strict blocks it.`;
			ui.notify("warning", text);
		}
		return undefined;
	});
}

/** Returns the function to call when the status changes. The notice comes once, when a sandbox is ready. */
export function nameHostTools(
	pi: ExtensionAPI,
	current: CurrentSession,
	hostTools: () => string[],
): () => void {
	const tell = (): void => {
		const { options, router, ui } = current();
		if (carried.hasNamedHostTools || options.strict || router.status.phase !== "ready") return;
		const names = hostTools();
		if (names.length === 0) return;
		carried.hasNamedHostTools = true;
		const more = names.length > MAX_NAMED ? `, and ${names.length - MAX_NAMED} more` : "";
		const list = names.slice(0, MAX_NAMED).map(visible).join(", ") + more;
		ui.notify(
			"info",
			`These tools run on the host, outside the sandbox: ${list}. A permission rule can name each.`,
		);
	};
	// An MCP server's tools may come later.
	pi.on("agent_start", tell);
	return tell;
}
