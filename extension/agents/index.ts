/** Passes Pi's events to the session's agents, and loads their code only for a session that uses them. */

import type { TSchema } from "typebox";
import type { CallTarget } from "../generated.ts";
import { Failure } from "../link/failure.ts";
import type { ToolName } from "../tools/names.ts";
import type { Routing, ToolCall } from "../tools/route.ts";
import type { Team } from "./on-demand.ts";
import type { Permit, Subagent } from "./permissions.ts";
import type { Registry } from "./registry.ts";
import { DEFAULT_ROLE, hasAgentEntries, hasAgentsFile } from "./stored.ts";

type Code = typeof import("./on-demand.ts");

export class Agents {
	readonly #routing: Routing;
	readonly #registry: Registry;
	readonly #schemas: () => Record<ToolName, TSchema>;
	readonly #onRoleChange: () => void;
	#opening?: Promise<{ code: Code; team: Team }>;
	#open?: { code: Code; team: Team };
	#isStartup = false;

	constructor(
		routing: Routing,
		registry: Registry,
		schemas: () => Record<ToolName, TSchema>,
		onRoleChange: () => void,
	) {
		this.#routing = routing;
		this.#registry = registry;
		this.#schemas = schemas;
		this.#onRoleChange = onRoleChange;
	}

	get role(): string {
		return this.#open?.team.roster.roleName ?? DEFAULT_ROLE;
	}

	/** Whether the tool is pi-sbx's own `task`. */
	isTaskTool(name: string): boolean {
		return name === "task" && this.#open?.team.hasTaskTool === true;
	}

	/** Rejects unless the rules allow the call. Returns nothing at once if there are none, unless `isNeeded`. */
	permit(
		call: ToolCall,
		{ subagent, target, isNeeded }: { subagent?: Subagent; target?: CallTarget; isNeeded?: boolean } = {},
	): Promise<Permit> | undefined {
		if (this.#open) return this.#open.team.permissions.permit(call, subagent, target);
		const opening = isNeeded ? this.#load() : this.#opening;
		return opening?.then(({ team }) => team.permissions.permit(call, subagent, target));
	}

	async command(name: "agents" | "subagents", argument: string): Promise<void> {
		const { code, team } = await this.#load();
		await code[`${name}Command`](team, argument);
	}

	/** Its handlers need the session to have started, and the context files to have been checked. */
	followSession(): void {
		const { pi, current } = this.#routing;
		pi.on("session_start", async ({ reason }, context) => {
			const { agent, parentRole } = current().options;
			this.#opening = this.#open = undefined;
			this.#isStartup = reason === "startup";
			const isNamed = agent !== undefined || parentRole !== undefined;
			if (isNamed || hasAgentEntries(context) || hasAgentsFile(context.cwd)) await this.#load();
		});
		pi.on("session_shutdown", () => this.#open?.team.tasks.interruptAll());
		pi.on("before_agent_start", async ({ systemPromptOptions }, context) => {
			if (this.#opening || hasAgentsFile(context.cwd))
				await (await this.#load()).team.beforePrompt(systemPromptOptions);
		});
		pi.on("agent_end", async ({ messages }, context) => {
			const last = messages.findLast((message) => message.role === "assistant");
			const tasks = this.#open?.team.tasks;
			if (!tasks || context.signal?.aborted || last?.stopReason === "error") return;
			// A Pi with no user would exit, and its background tasks with it.
			if (!context.hasUI) await tasks.untilAllEnd();
			tasks.delivery.flush({ mayStartTurn: true });
		});
		pi.on("agent_settled", ({ aborted }) => {
			this.#open?.team.primary.end();
			this.#open?.team.tasks.delivery.flush({ mayStartTurn: !aborted });
		});
	}

	/** Holds the primary agent to its steps and its time. */
	followSteps(): void {
		const { pi } = this.#routing;
		pi.on("message_start", ({ message }) => {
			if (!this.#open) return;
			const { code, team } = this.#open;
			const isResult = message.role === "custom" && message.customType === code.RESULT_MESSAGE;
			if (message.role === "user" || (isResult && !team.session.context.isIdle()))
				team.primary.begin(team.roster.role);
		});
		pi.on("tool_call", () => {
			if (!this.#open?.team.primary.refusesCall()) return undefined;
			return { block: true, terminate: true, reason: Failure.notRun(this.#open.code.NO_STEPS).message };
		});
		pi.on("turn_end", ({ toolResults }) => this.#open?.team.primary.endStep(toolResults.length));
		// Other extensions' dialogs are questions too.
		let answered = (): void => {};
		pi.on("ui_prompt_start", () => {
			answered();
			this.#open?.team.primary.budget?.pauseFor(new Promise<void>((resolve) => (answered = resolve)));
		});
		pi.on("ui_prompt_end", () => answered());
	}

	#load(): Promise<{ code: Code; team: Team }> {
		this.#opening ??= import("./on-demand.ts").then((code) => {
			const team = new code.Team({
				...this.#routing,
				schemas: this.#schemas(),
				registry: this.#registry,
				isStartup: this.#isStartup,
				onRoleChange: () => queueMicrotask(this.#onRoleChange),
			});
			this.#open = { code, team };
			return this.#open;
		});
		return this.#opening;
	}
}
