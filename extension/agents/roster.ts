/** The agents that the controller has read from `subagents.json`, and which of them is the session's role. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { AgentInfo } from "../generated.ts";
import type { Controller } from "../link/controller.ts";
import { Failure } from "../link/failure.ts";
import type { Services } from "../services.ts";
import { messageOf, visible, visibleLines } from "../text.ts";
import type { Registry } from "./registry.ts";
import { type AgentChoice, DEFAULT_ROLE, loadChoice, saveChoice } from "./stored.ts";

export class Roster {
	agents: AgentInfo[] = [];
	readonly #pi: ExtensionAPI;
	readonly #services: Services;
	readonly #registry: Registry;
	readonly #onChange: () => void;
	#choice: AgentChoice;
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
		this.#choice = loadChoice(services.context);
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

	choose(change: AgentChoice): void {
		this.#choice = { ...this.#choice, ...change };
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
		const { closed, supervisor, ui } = this.#services;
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
		if (problem !== undefined && problem !== this.#warnedOf)
			ui.notify("warning", `The model's tools are refused. ${problem}`);
		this.#warnedOf = problem;
		this.#onChange();
	}
}
