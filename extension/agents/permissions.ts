/** Has the controller judge each call, and asks the user where the rules say so. */

import type { AgentContext } from "../api.ts";
import { select } from "../dialogs/ask.ts";
import { callText } from "../dialogs/call-text.ts";
import { type AgentCall, CALL_WAIT_MS, type CallTarget, type Remember, type Verdict } from "../generated.ts";
import { inFolder, tidyPath } from "../host/files.ts";
import { Failure } from "../link/failure.ts";
import type { Services } from "../services.ts";
import { visible } from "../text.ts";
import type { ToolCall } from "../tools/route.ts";
import type { Asker } from "../ui.ts";
import type { Registry } from "./registry.ts";
import type { Roster } from "./roster.ts";

const OPTIONS = ["No", "Yes, once", "Yes, for this session"];
const REMEMBER: (Remember | undefined)[] = [undefined, undefined, "session", "always"];
const DELEGATION =
	"It belongs to another extension, and runs on your computer. Its subagents stay in the sandbox where pi-sbx can arrange it, but its arguments can still write files and run commands outside. pi-sbx's own task tool cannot: `/sbx agents limit 4` turns it on.";

/** A subagent, as far as the rules need to know it. The primary agent has none of these. */
export interface Subagent {
	/** Another extension's subagent has none. */
	agent?: string;
	/** The role in which it began, and the agents between that and itself. */
	above: string[];
	depth: number;
	asker: Asker;
	copyCwd?: string;
	folder?: string;
}

export interface Permit {
	isConfined: boolean;
	/** Whether it delegates, and nobody has agreed to that. */
	lacksConsent: boolean;
}

export class Permissions {
	readonly #services: Services;
	readonly #roster: Roster;
	readonly #registry: Registry;

	constructor(services: Services, roster: Roster, registry: Registry) {
		this.#services = services;
		this.#roster = roster;
		this.#registry = registry;
	}

	context(subagent?: Subagent): AgentContext {
		const role = this.#roster.roleName;
		if (!subagent) return { role, agent: role, depth: 0 };
		return { role, agent: subagent.agent, task: subagent.asker.task, depth: subagent.depth };
	}

	/** Rejects unless the call may be made. With no `target`, it is a call of one of Pi's seven tools. */
	async permit(call: ToolCall, subagent?: Subagent, target?: CallTarget): Promise<Permit> {
		const { options, router } = this.#services;
		const input = structuredClone(call.input);
		await this.#roster.usable();
		const role = this.#roster.roleName;
		// The present role counts too, so that a change to `plan` reaches the tasks that are running.
		const above = [options.parentRole ?? [], subagent ? [role, ...subagent.above] : []].flat();
		const agent = subagent ? subagent.agent : role;
		const isFree = (name?: string): boolean => this.#roster.agent(name ?? role)?.isRestricted === false;
		if ([agent, ...above].every(isFree) && target?.kind !== "delegation")
			return { isConfined: false, lacksConsent: false };
		// Paths, and what the kernel enforces, are known once the sandbox is.
		if (call.place === "sandbox") await router.until(() => router.isSettled, CALL_WAIT_MS);
		const judged: AgentCall = {
			role,
			above,
			agent,
			tool: call.tool,
			target: target ?? targetOf(call.tool, input, subagent?.folder),
			isOnHost: call.place !== "sandbox",
			copyCwd: subagent?.copyCwd,
		};
		let verdict = await this.#judge(judged);
		let wasAsked = false;
		try {
			if (this.#needsAnswer(verdict, call) && this.#services.context.hasUI) {
				await this.#services.ui.queueDialog(async () => {
					// An answer that was given meanwhile may cover this call too.
					verdict = await this.#judge(judged);
					wasAsked = this.#needsAnswer(verdict, call);
					if (wasAsked) await this.#ask({ ...call, input }, judged, verdict, subagent?.asker);
				}, subagent?.asker);
			}
			const reasons = verdict.reasons.join("; ");
			if (verdict.action === "deny") throw Failure.notRun(`it is denied: ${reasons}.`);
			if (!wasAsked && this.#needsAnswer(verdict, call))
				throw Failure.notRun(`it needs the user's approval, and this Pi has no way to ask: ${reasons}.`);
		} catch (error) {
			this.#report(call, subagent, verdict, { isAllowed: false, wasAsked });
			throw error;
		}
		this.#report(call, subagent, verdict, { isAllowed: true, wasAsked });
		return { isConfined: verdict.isConfined, lacksConsent: verdict.lacksConsent && !wasAsked };
	}

	/** A call for the host has a dialog of its own, which serves as the rule's question too. */
	#needsAnswer({ action, lacksConsent }: Verdict, { place }: ToolCall): boolean {
		return (
			(action === "ask" && place !== "approval") || (lacksConsent && this.#services.context.mode === "tui")
		);
	}

	async #judge(call: AgentCall, remember?: Remember): Promise<Verdict> {
		const controller = await this.#roster.controller();
		const answer = await controller.ask<"verdict" | "problem">({ type: "judge", call, remember });
		if (answer.type === "problem") throw Failure.notRun(answer.text);
		return answer.verdict;
	}

	async #ask(call: ToolCall, judged: AgentCall, verdict: Verdict, asker?: Asker): Promise<void> {
		const { closed, context } = this.#services;
		const ended = call.signal ? AbortSignal.any([call.signal, closed]) : closed;
		const where = call.place === "host" ? " on the host" : "";
		const title = `Allow ${visible(call.tool)}${where}${asker ? `, for ${asker.name}` : ""}?`;
		const why = verdict.lacksConsent
			? [DELEGATION]
			: [...verdict.reasons, `A yes for the session covers ${verdict.approvals.join(", ")}.`];
		const message = [callText(call.input), why.join("\n")].filter(Boolean).join("\n\n");
		const options = verdict.lacksConsent ? [...OPTIONS, "Yes, always"] : OPTIONS;
		const picked = ended.aborted ? undefined : await select(context, title, options, ended, message);
		if (ended.aborted) throw Failure.notRun("it was aborted before the user approved it.");
		if (!picked) throw Failure.notRun("the user did not approve it.");
		if (REMEMBER[picked]) await this.#judge(judged, REMEMBER[picked]);
	}

	#report(
		{ tool, input }: ToolCall,
		subagent: Subagent | undefined,
		{ reasons }: Verdict,
		outcome: { isAllowed: boolean; wasAsked: boolean },
	): void {
		this.#registry.permissionEvents.emit({
			context: this.context(subagent),
			tool,
			input,
			reasons,
			...outcome,
		});
	}
}

function targetOf(tool: string, input: Record<string, unknown>, folder?: string): CallTarget {
	if (tool === "bash") return { kind: "command", line: String(input.command) };
	return {
		kind: "path",
		path: inFolder(folder, tidyPath(String(input.path ?? ""))),
		pattern: tool === "grep" || tool === "find" ? String(input.pattern) : undefined,
	};
}
