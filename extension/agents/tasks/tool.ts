/** The definition of the `task` tool. */

import type { AgentToolResult, ExtensionToolContext, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { type Static, Type } from "typebox";
import type { AgentInfo } from "../../generated.ts";
import { visible } from "../../text.ts";
import { type Row, TASK_RENDERERS } from "./rows.ts";

export const TASK_PARAMETERS = Type.Object({
	description: Type.String({ description: "The task in three to five words" }),
	prompt: Type.String({ description: "The whole task, and what to answer with" }),
	subagent_type: Type.String({ description: "The agent" }),
	task_id: Type.Optional(Type.String({ description: "An earlier task, to go on with its conversation" })),
	command: Type.Optional(Type.String({ description: "The slash command that led to it, if any" })),
	background: Type.Optional(Type.Boolean({ description: "Return at once. The result comes later, unasked" })),
});

export interface TaskCall {
	input: Static<typeof TASK_PARAMETERS>;
	context: ExtensionToolContext;
	signal?: AbortSignal;
	onUpdate?: (partial: AgentToolResult<Row>) => void;
}

export function taskTool(
	agents: AgentInfo[],
	call: (call: TaskCall) => Promise<AgentToolResult<Row>>,
): ToolDefinition {
	const lines = agents
		.filter(({ isHidden }) => !isHidden)
		.map(
			({ name, description, hasCopy }) =>
				`- ${name}${hasCopy ? " (on a private copy)" : ""}: ${visible(description)}`,
		);
	return {
		name: "task",
		label: "task",
		description: [
			"Give a task to a subagent, which sees only your prompt and returns one message. Calls made together run at once. Agents:",
			...lines,
		].join("\n"),
		parameters: TASK_PARAMETERS,
		execute: (_id, input, signal, onUpdate, context) =>
			call({ input: input as TaskCall["input"], context, signal, onUpdate }),
		...TASK_RENDERERS,
	};
}
