/** Decides for each call of Pi's seven tools where it goes. */

import type { ExtensionAPI, ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { TObject } from "typebox";
import type { ToolInputs } from "../api.ts";
import type { Changes } from "../guards/changes.ts";
import { runPinned } from "../host/pinned-tools.ts";
import { Failure } from "../link/failure.ts";
import type { Services } from "../services.ts";
import type { CurrentSession } from "../session.ts";
import type { Asker } from "../ui.ts";
import type { ToolName } from "./names.ts";
import { piTool, toolSettings } from "./pi-tools.ts";
import { runForModel } from "./sandboxed.ts";

/** `approval` is the host, for one call that the user is yet to approve. */
export type Destination = "sandbox" | "host" | "approval";

export interface ToolCall {
	tool: string;
	input: Record<string, unknown>;
	place: Destination;
	signal?: AbortSignal;
}

/** The agent whose calls these are. */
export interface Caller {
	/** Rejects unless its rules allow the call. Returns nothing at once if it has none. */
	permit(call: ToolCall): Promise<{ isConfined: boolean }> | undefined;
	asker?: Asker;
	/** Whether it began in a sandbox as a subagent. Turning sandboxing off then does not let it out. */
	isPinned?: boolean;
	/** Whether it may not even ask for the host. */
	staysInside?: boolean;
	/** The connection of a copy of its own. */
	services?: Services;
	/** Its working directory, relative to the sandbox's. */
	folder?: string;
}

export interface Routing {
	pi: ExtensionAPI;
	current: CurrentSession;
	changes: Changes;
}

export function route(
	{ pi, current, changes }: Routing,
	name: ToolName,
	caller: Caller,
): ToolDefinition<TObject>["execute"] {
	return async (id, { execution_target: target, ...given }, signal, onUpdate, context) => {
		const session = current();
		const { router, approvals, grants, offers } = session;
		const place = router.choice.host ? "host" : target === "host" ? "approval" : "sandbox";
		if (place === "host" && caller.isPinned)
			throw Failure.notRun("this subagent began in a sandbox, and the user has turned sandboxing off.");
		if (place === "approval" && caller.staysInside)
			throw Failure.notRun("this subagent works only in the sandbox.", { onHost: true });
		const permission = caller.permit({ tool: name, input: given, place, signal });
		// The input is copied, since other extensions can still reach the original while a dialog is open.
		const input = permission || place !== "sandbox" ? structuredClone(given) : given;
		const isReadOnly = permission && (await permission).isConfined;
		if (router.choice.host !== (place === "host"))
			throw Failure.notRun("sandboxing was turned on or off before it could start. Make it again.");
		if (place !== "sandbox") {
			const settings = toolSettings(pi);
			await changes.catchUp();
			const shown = await approvals.obtain({ tool: name, input, settings, asker: caller.asker }, signal);
			if (name === "bash" || name === "write" || name === "edit") await session.turns.beforeHostCall();
			const result = await (shown === undefined
				? piTool(name, settings).execute(id, input, signal, onUpdate, context)
				: runPinned(name, input as ToolInputs[ToolName], {
						target: shown,
						settings,
						context,
						signal,
						onUpdate,
					})
			).finally(changes.catchUp);
			grants.noteHostResult(result);
			return result;
		}
		const granted = name === "read" && grants.read(input as ToolInputs["read"], signal, context);
		const { services = session, folder, asker } = caller;
		const invocation = { pi, services, context, signal, onUpdate, isReadOnly, folder };
		// A yes to an offer restarts the sandbox, which would interrupt the other agents' commands.
		return (
			granted || runForModel(name, input as ToolInputs[ToolName], invocation, asker ? undefined : offers)
		);
	};
}
