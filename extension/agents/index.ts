/** Passes Pi's events to the session's agents, and loads their code only for a session that uses them. */

import type { SessionStartEvent } from "@earendil-works/pi-coding-agent";
import type { TSchema } from "typebox";
import { unlessAborted } from "../abort.ts";
import { carried } from "../carried.ts";
import type { CallTarget } from "../generated.ts";
import type { ToolName } from "../tools/names.ts";
import type { Routing, ToolCall } from "../tools/route.ts";
import type { Team } from "./on-demand.ts";
import type { Permit, Subagent } from "./permissions.ts";
import type { Primary } from "./primary.ts";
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
	#reason: SessionStartEvent["reason"] = "startup";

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

	get primary(): Primary | undefined {
		return this.#open?.team.primary;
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
			this.#reason = reason;
			if (reason !== "reload" && reason !== "fork") carried.agents = undefined;
			const isNamed = (agent ?? parentRole ?? carried.agents) !== undefined;
			if (isNamed || hasAgentEntries(context) || hasAgentsFile(context.cwd)) await this.#load();
		});
		pi.on("session_shutdown", () => this.#open?.team.tasks.interruptAll());
		pi.on("before_agent_start", async ({ systemPromptOptions }, context) => {
			if (this.#opening || hasAgentsFile(context.cwd))
				await (await this.#load()).team.beforePrompt(systemPromptOptions);
		});
		// A Pi with no user would exit, and its background tasks with it.
		pi.on("agent_end", async ({ messages }, { hasUI, signal }) => {
			const team = this.#open?.team;
			if (!team || hasUI || team.primary.budget?.isSpent) return;
			if (messages.findLast((message) => message.role === "assistant")?.stopReason === "error") return;
			await unlessAborted(team.tasks.untilAllEnd(), signal);
			if (!signal?.aborted) team.tasks.delivery.flush({ mayStartTurn: true });
		});
		pi.on("agent_settled", ({ aborted }, { hasUI }) =>
			this.#open?.team.tasks.delivery.flush({ mayStartTurn: hasUI && !aborted }),
		);
		pi.on("session_tree", () => this.#open?.team.tasks.delivery.flush({ mayStartTurn: false }));
	}

	#load(): Promise<{ code: Code; team: Team }> {
		this.#opening ??= import("./on-demand.ts").then((code) => {
			const team = new code.Team({
				...this.#routing,
				schemas: this.#schemas(),
				registry: this.#registry,
				reason: this.#reason,
				onRoleChange: () => queueMicrotask(this.#onRoleChange),
			});
			this.#open = { code, team };
			return this.#open;
		});
		return this.#opening;
	}
}
