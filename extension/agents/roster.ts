/** The agents that the controller has read from `subagents.json`, and which of them is the session's role. */

import type { ExtensionAPI, SessionStartEvent } from "@earendil-works/pi-coding-agent";
import { carried } from "../carried.ts";
import type { AgentInfo } from "../generated.ts";
import type { Controller } from "../link/controller.ts";
import { Failure } from "../link/failure.ts";
import type { Services } from "../services.ts";
import { isSessionFileIn } from "../stored.ts";
import { messageOf, visible, visibleLines } from "../text.ts";
import { failAtExit } from "../unattended.ts";
import type { Registry } from "./registry.ts";
import { type AgentChoice, DEFAULT_ROLE, loadChoice, saveChoice } from "./stored.ts";

/** The role in place of a stored one that cannot be trusted. */
const CAUTIOUS_ROLE = "plan";

export class Roster {
	agents: AgentInfo[] = [];
	readonly #pi: ExtensionAPI;
	readonly #services: Services;
	readonly #registry: Registry;
	readonly #onChange: () => void;
	#choice: AgentChoice = {};
	#fileLimit = 0;
	/** Why the files could not be read. */
	#error?: string;
	#warnedOf?: string;
	#loading: Promise<void> = Promise.resolve();
	/** The controller that has the rules. */
	#controller?: Controller;

	constructor(pi: ExtensionAPI, services: Services, registry: Registry, onChange: () => void) {
		this.#pi = pi;
		this.#services = services;
		this.#registry = registry;
		this.#onChange = onChange;
	}

	get roleName(): string {
		return this.#choice.role ?? DEFAULT_ROLE;
	}

	get role(): AgentInfo | undefined {
		return this.roles.find(({ name }) => name === this.roleName);
	}

	get roles(): AgentInfo[] {
		return this.agents.filter(({ mode }) => mode !== "subagent");
	}

	get maxSubagents(): number {
		return this.#choice.maxSubagents ?? this.#fileLimit;
	}

	/** Why no tool may run. */
	get problem(): string | undefined {
		if (this.#error !== undefined || this.role) return this.#error;
		return this.lacksRole(this.roleName);
	}

	lacksRole(name: string): string {
		const known = this.roles.filter(({ isHidden }) => !isHidden).map((role) => role.name);
		const what = this.agent(name) ? "is only a subagent" : "is not a role";
		return `"${visible(name.slice(0, 100))}" ${what}. Choose one with \`/sbx agents NAME\`: ${known.join(", ")}.`;
	}

	agent(name: string): AgentInfo | undefined {
		return this.agents.find((agent) => agent.name === name);
	}

	/** Takes the session's first choice. Returns whether `--sbx-agent` has changed the role. */
	restore(reason: SessionStartEvent["reason"]): boolean {
		const { context, options, ui } = this.#services;
		const stored = loadChoice(context);
		const role =
			reason === "startup" || (carried.agents ?? stored).role === undefined ? options.agent : undefined;
		let choice = carried.agents ?? stored;
		const isWider =
			![undefined, DEFAULT_ROLE, CAUTIOUS_ROLE].includes(stored.role) || stored.maxSubagents !== undefined;
		if (!carried.agents && isWider && isSessionFileIn(context, context.cwd)) {
			choice = { role: (stored.role ?? DEFAULT_ROLE) === DEFAULT_ROLE ? undefined : CAUTIOUS_ROLE };
			const text = `This session's role and limit of subagents were not restored, because a sandbox could have written its file. The role is ${role ?? choice.role ?? DEFAULT_ROLE}. Choose with \`/sbx agents\`.`;
			ui.notify("warning", text);
		}
		this.#choice = stored;
		const next = { role: role ?? choice.role, maxSubagents: choice.maxSubagents };
		if (next.role !== stored.role || next.maxSubagents !== stored.maxSubagents) this.choose(next);
		else if (next.role !== undefined || next.maxSubagents !== undefined) carried.agents = next;
		return role !== undefined && role !== stored.role;
	}

	choose(change: AgentChoice): void {
		this.#choice = carried.agents = { ...this.#choice, ...change };
		saveChoice(this.#pi, this.#choice);
		this.#onChange();
	}

	/** Reads the files again, which may ask the user to approve one. It never rejects. */
	load(): Promise<void> {
		this.#loading = this.#loading.then(() => this.#read());
		return this.#loading;
	}

	/** Rejects unless the rules are in force in the running controller, which it returns. */
	async controller(): Promise<Controller> {
		await this.usable();
		if (this.#controller !== this.#services.supervisor.running) await this.load().then(() => this.usable());
		return this.#controller as Controller;
	}

	async usable(): Promise<void> {
		await this.#loading;
		if (this.problem !== undefined) throw Failure.notRun(this.problem);
	}

	async #read(): Promise<void> {
		const { closed, context, supervisor, ui } = this.#services;
		try {
			this.#controller = await supervisor.controller();
			const registered = [...this.#registry.agents];
			const answer = await this.#controller.ask<"roster" | "problem">({ type: "agents", registered });
			if (answer.type === "problem") throw new Error(answer.text);
			[this.agents, this.#fileLimit, this.#error] = [answer.agents, answer.maxSubagents, undefined];
		} catch (error) {
			this.#error = visibleLines(messageOf(error));
		}
		if (closed.aborted) return;
		const { problem } = this;
		if (problem !== undefined && problem !== this.#warnedOf) {
			ui.notify("warning", `The model's tools are refused. ${problem}`);
			if (!context.hasUI) failAtExit();
		}
		this.#warnedOf = problem;
		this.#onChange();
	}
}
