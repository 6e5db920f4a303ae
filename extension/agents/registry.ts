/** What other extensions have added to the agents through the API. */

import type { PermissionEvent, SubagentGate, SubagentTool, TaskEvent } from "../api.ts";
import { Listeners } from "../listeners.ts";

export class Registry {
	/** Each agent's definition, in JSON. The controller checks it. */
	readonly agents = new Map<string, string>();
	readonly tools = new Map<string, SubagentTool>();
	readonly gates = new Set<SubagentGate>();
	readonly taskEvents: Listeners<TaskEvent>;
	readonly permissionEvents: Listeners<PermissionEvent>;

	constructor(onListenerError: (error: unknown) => void) {
		this.taskEvents = new Listeners(onListenerError);
		this.permissionEvents = new Listeners(onListenerError);
	}
}
