/** Has the controller judge each call, and asks the user where the rules say so. */

import { unlessAborted } from "../abort.ts";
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

const OPTIONS: [label: string, answer: Remember | "no" | "once" | "stop"][] = [
	["No", "no"],
	["Yes, once", "once"],
	["Yes, for this session", "session"],
	["Yes, always", "always"],
	["No, and stop the agent", "stop"],
];
const DELEGATION =
	"This is another extension's tool. It runs on your computer, where its arguments can write files and run commands, and its subagents may run there too.";
const OWN_TOOL = "pi-sbx's own subagents stay in the sandbox. `/sbx agents limit 4` turns them on.";
const ABORTED = "it was aborted before the user approved it.";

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
	/** Without it, stopping means the primary agent. */
	stop?(): void;
}

export interface Permit {
	isConfined: boolean;
	/** Whether it delegates, and nobody has agreed to that. */
	lacksConsent: boolean;
}

/** Has the controller judge one call. With `remember`, it first approves what the call lacks. */
type Judge = (remember?: Remember) => Promise<Verdict>;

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
		const { closed, context, options, router, ui } = this.#services;
		const input = structuredClone(call.input);
		// Reading the files may wait for the user's approval of one.
		await unlessAborted(this.#roster.usable(), call.signal);
		if (call.signal?.aborted) throw Failure.notRun("it was aborted.");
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
		// It is fetched before the dialog's turn, since a new one may have a question of its own.
		const controller = await this.#roster.controller();
		const judge: Judge = async (remember) => {
			const answer = await controller.ask<"verdict" | "problem">({ type: "judge", call: judged, remember });
			if (answer.type === "problem") throw Failure.notRun(answer.text);
			return answer.verdict;
		};
		let verdict = await judge();
		let wasAsked = false;
		try {
			if (this.#needsAnswer(verdict, call) && context.hasUI) {
				const ended = AbortSignal.any([closed, call.signal ?? []].flat());
				const ask = async (): Promise<void> => {
					// An answer that was given meanwhile may cover this call too.
					verdict = await judge();
					wasAsked = this.#needsAnswer(verdict, call);
					if (wasAsked) await this.#ask({ ...call, input, signal: ended }, verdict, judge, subagent);
				};
				await ui.queueQuestion(ask, ended, subagent?.asker);
				if (ended.aborted) throw Failure.notRun(ABORTED);
			}
			const reasons = verdict.reasons.map((reason) => ` ${reason}.`).join("");
			if (verdict.action === "deny") throw Failure.notRun(`it is denied.${reasons}`);
			if (!wasAsked && this.#needsAnswer(verdict, call))
				throw Failure.notRun(`it needs the user's approval, and this Pi has no way to ask.${reasons}`);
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

	async #ask(
		{ tool, input, place, signal }: ToolCall,
		verdict: Verdict,
		judge: Judge,
		subagent?: Subagent,
	): Promise<void> {
		const { context } = this.#services;
		const where = place === "host" ? " on the host" : "";
		const title = `Allow ${visible(tool)}${where}${subagent ? `, for ${subagent.asker.name}` : ""}?`;
		const why = verdict.lacksConsent
			? [DELEGATION, ...(this.#roster.maxSubagents === 0 ? [OWN_TOOL] : [])]
			: [
					...verdict.reasons.map((reason) => `${reason}.`),
					`A yes for the session covers ${verdict.approvals.join(", ")}.`,
				];
		const message = [callText(input), why.join("\n")].filter(Boolean).join("\n\n");
		const options = OPTIONS.filter(([, answer]) => answer !== "always" || verdict.lacksConsent);
		const picked = await select(
			context,
			title,
			options.map(([label]) => label),
			signal,
			message,
		);
		const [, answer] = options[picked ?? 0];
		if (answer === "stop") (subagent?.stop ?? (() => context.abort()))();
		if (answer === "no" || answer === "stop") throw Failure.notRun("the user did not approve it.");
		if (answer !== "once") await judge(answer);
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
