/** The one gate through which a call reaches the host. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { confirm } from "../dialogs/ask.ts";
import { callText } from "../dialogs/call-text.ts";
import { Failure } from "../link/failure.ts";
import type { Services } from "../services.ts";
import { messageOf } from "../text.ts";
import { type ToolSettings, withPrefix } from "../tools/pi-tools.ts";
import type { Asker } from "../ui.ts";
import { audit, type Decision } from "./audit.ts";
import { existingSpelling, hostPath, realPath } from "./files.ts";
import { markHostCall } from "./transcript.ts";

/** `obtain` logs an approved call itself, since that one must not run unlogged. */
type Unapproved = Exclude<Decision, "approved">;

export interface HostCall {
	tool: string;
	/** The caller's own copy, which it will run unchanged. */
	input: Record<string, unknown>;
	settings: ToolSettings;
	asker?: Asker;
}

export class Approvals {
	/** How many calls have run on the host unasked, and how many were refused there. */
	readonly counts = { ran: 0, refused: 0 };
	readonly #pi: ExtensionAPI;
	readonly #services: Services;
	/** What the audit log needs of Pi's context. The context goes stale if the session ends during a dialog. */
	readonly #auditContext: Parameters<typeof audit>[0];
	#warnedOfLog = false;

	constructor(pi: ExtensionAPI, services: Services) {
		this.#pi = pi;
		this.#services = services;
		this.#auditContext = { cwd: services.context.cwd, sessionManager: services.context.sessionManager };
	}

	/** Throws unless the call may run on the host. If the user was asked, returns the real path that they saw. */
	async obtain(call: HostCall, signal?: AbortSignal): Promise<string | undefined> {
		const { closed, context, options, router, ui } = this.#services;
		if (router.choice.host) {
			this.record(call, "host-mode");
			markHostCall(this.#pi, call.tool, call.input);
			return undefined;
		}
		if (options.strict) this.#refuse(call, "blocked", "--sbx-strict allows no host calls.");
		if (!context.hasUI) {
			this.#refuse(
				call,
				"blocked",
				"it needs the user's approval, and this Pi has no way to ask. Use the sandbox.",
			);
		}
		const ended = signal ? AbortSignal.any([signal, closed]) : closed;
		// Sibling calls run at once, and one answer must never serve two.
		const { approved, shown } =
			(await ui.queueQuestion(() => this.#ask(call, ended), ended, call.asker)) ?? {};
		if (ended.aborted) this.#refuse(call, "cancelled", "it was aborted before the user approved it.");
		if (!approved) this.#refuse(call, "denied", "the user did not approve it.");
		const { text, target } = describe(call, this.#auditContext.cwd);
		if (text !== shown) {
			this.#refuse(
				call,
				"blocked",
				"its path was made to lead somewhere else while the user was being asked.",
			);
		}
		// An approved call that cannot be recorded does not run.
		audit(this.#auditContext, {
			event: "call",
			tool: call.tool,
			input: effectiveInput(call),
			decision: "approved",
		});
		markHostCall(this.#pi, call.tool, call.input);
		return target;
	}

	/** Records a call in the audit log. If that fails, the user is warned once and the decision stands. */
	record(call: HostCall, decision: Unapproved): void {
		this.counts[["host-mode", "allowed", "unasked"].includes(decision) ? "ran" : "refused"] += 1;
		try {
			audit(this.#auditContext, { event: "call", tool: call.tool, input: effectiveInput(call), decision });
		} catch (error) {
			if (!this.#warnedOfLog) this.#services.ui.notify("warning", messageOf(error));
			this.#warnedOfLog = true;
		}
	}

	async #ask(call: HostCall, signal: AbortSignal): Promise<{ approved: boolean; shown: string }> {
		const shown = describe(call, this.#auditContext.cwd).text;
		const title = `Run ${call.tool === "!" ? "this command" : call.tool} on the host, outside the sandbox${call.asker ? `, for ${call.asker.name}` : ""}?`;
		return { approved: await confirm(this.#services.context, title, shown, signal), shown };
	}

	#refuse(call: HostCall, decision: Unapproved, why: string): never {
		this.record(call, decision);
		throw Failure.notRun(why, { onHost: true });
	}
}

/**
 * Returns the input with what Pi's settings add to a command. A sandbox may have written a project's
 * settings.
 */
function effectiveInput({ input, settings }: HostCall): Record<string, unknown> {
	if (typeof input.command !== "string") return input;
	return { ...input, command: withPrefix(input.command, settings), shell: settings.shellPath };
}

function describe(call: HostCall, cwd: string): { text: string; target: string } {
	const fields = effectiveInput(call);
	const runsCommand = call.tool === "bash" || call.tool === "!";
	const named = runsCommand ? cwd : hostPath(String(fields.path ?? ""), cwd, call.tool === "write");
	const path = call.tool === "read" ? existingSpelling(named) : named;
	const target = realPath(path);
	const location = {
		[runsCommand ? "in" : "path"]: path,
		"which leads to": target === path ? undefined : target,
	};
	// The location is spread first and last, so that no field of the model's can move or replace it.
	return { text: callText({ ...location, ...fields, ...location }), target };
}
