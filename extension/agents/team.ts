/** Joins the parts of a session's agents. None of this is loaded for a session that uses none. */

import type { BuildSystemPromptOptions, SessionStartEvent } from "@earendil-works/pi-coding-agent";
import type { Session } from "../session.ts";
import { Permissions } from "./permissions.ts";
import { Primary, rolePrompt } from "./primary.ts";
import { Roster } from "./roster.ts";
import { DEFAULT_ROLE } from "./stored.ts";
import type { TaskEnvironment } from "./tasks/environment.ts";
import { Tasks } from "./tasks/tasks.ts";
import { TASK_PARAMETERS } from "./tasks/tool.ts";

export interface TeamOptions
	extends Pick<TaskEnvironment, "pi" | "current" | "changes" | "schemas" | "registry"> {
	reason: SessionStartEvent["reason"];
	onRoleChange(): void;
}

export class Team {
	readonly session: Session;
	readonly roster: Roster;
	readonly permissions: Permissions;
	readonly primary: Primary;
	readonly tasks: Tasks;
	/** Resolves when the files have been read for the first time. */
	readonly started: Promise<void>;
	readonly #environment: TaskEnvironment;
	readonly #onRoleChange: () => void;
	#shownRole = DEFAULT_ROLE;
	/** The description of the task tool as it is registered, or "" while it is off. */
	#offered = "";

	constructor({ reason, onRoleChange, ...options }: TeamOptions) {
		const { pi, registry } = options;
		const session = options.current();
		this.session = session;
		this.#onRoleChange = onRoleChange;
		this.roster = new Roster(pi, session, registry, () => this.#onChange());
		this.permissions = new Permissions(session, this.roster, registry);
		this.primary = new Primary(pi, session, () => this.roster.role);
		this.#environment = {
			...options,
			session,
			roster: this.roster,
			permissions: this.permissions,
			sharedPrompt: {},
		};
		this.tasks = new Tasks(this.#environment);
		const isChosen = this.roster.restore(reason);
		this.started = this.roster
			.load()
			.then(async () => {
				const { role } = this.roster;
				// A resumed session has its own model.
				const isNew =
					isChosen || !session.context.sessionManager.getEntries().some(({ type }) => type === "message");
				if (role && isNew && !session.closed.aborted) await this.primary.adopt(role);
			})
			.catch(() => {});
	}

	/** Whether the tool named `task` is ours. Another extension may have one. */
	get hasTaskTool(): boolean {
		return this.#taskTool()?.parameters === TASK_PARAMETERS;
	}

	/** Reads the files again, adds the role to the prompt, and keeps what subagents share of it. */
	async beforePrompt(
		options: BuildSystemPromptOptions & { sections: Record<string, string> },
	): Promise<void> {
		await this.started;
		await this.roster.load();
		const { contextFiles = [], skills = [], customPrompt, appendSystemPrompt } = options;
		this.#environment.sharedPrompt = {
			contextFiles: [...contextFiles],
			skills: [...skills],
			customPrompt,
			appendSystemPrompt,
		};
		const prompt = this.roster.role && rolePrompt(this.roster.role);
		if (prompt) options.sections.role = prompt;
	}

	#taskTool(): { parameters: unknown } | undefined {
		return this.#environment.pi.getAllTools().find(({ name }) => name === "task");
	}

	#onChange(): void {
		const { roleName } = this.roster;
		if (roleName !== this.#shownRole) {
			this.#shownRole = roleName;
			this.session.ui.showRole(roleName === DEFAULT_ROLE ? undefined : roleName);
			this.#onRoleChange();
		}
		this.tasks.places.admit();
		this.#offerTaskTool();
	}

	#offerTaskTool(): void {
		const { role, maxSubagents } = this.roster;
		if (!role) return;
		const tool = this.tasks.tool(role);
		const offered = maxSubagents > 0 && role.subagents.length > 0 ? tool.description : "";
		if (offered === this.#offered) return;
		this.#offered = offered;
		if (this.#taskTool() === undefined || this.hasTaskTool)
			this.#environment.pi.registerTool({ ...tool, exposure: offered ? "direct" : "hidden" });
		else if (offered) {
			const text =
				"Another extension has a tool named task, so pi-sbx does not offer its own. Remove that extension, or set maxSubagents to 0.";
			this.session.ui.notify("warning", text);
		}
	}
}
