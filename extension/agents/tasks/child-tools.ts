/** The tools of a subagent: Pi's seven as we route them, and those that extensions have registered for subagents. */

import type { ExtensionToolContext, ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { TSchema } from "typebox";
import { unlessAborted } from "../../abort.ts";
import type { SubagentSandbox, SubagentTool } from "../../api.ts";
import type { AgentInfo } from "../../generated.ts";
import { Failure } from "../../link/failure.ts";
import { messageOf } from "../../text.ts";
import { requireValid } from "../../tools/input.ts";
import { TOOL_NAMES, type ToolName } from "../../tools/names.ts";
import { routedTool } from "../../tools/register.ts";
import { type Caller, route } from "../../tools/route.ts";
import { streamCommand } from "../../tools/sandboxed.ts";
import { type Budget, NO_STEPS } from "../budget.ts";
import type { Subagent } from "../permissions.ts";
import type { TaskEnvironment } from "./environment.ts";

export interface Child {
	agent: AgentInfo;
	subagent: Subagent;
	caller: Caller;
	isReadOnly: boolean;
	budget: Budget;
}

/** `others` are more tools, which get the same checks. */
export function childTools(
	environment: TaskEnvironment,
	child: Child,
	others: ToolDefinition[],
): ToolDefinition[] {
	const { pi, registry } = environment;
	const active = pi.getActiveTools();
	const isOffered = (name: ToolName): boolean => {
		const changesFiles = name === "edit" || name === "write";
		if (child.agent.deniedTools.includes(name) || (changesFiles && child.isReadOnly)) return false;
		// What the user has turned off for the parent is not to come back, unless it only reads.
		return active.includes(name) || !(changesFiles || name === "bash");
	};
	const tools = [
		...TOOL_NAMES.filter(isOffered).map(
			(name) => routedTool(environment, name, child.caller) as ToolDefinition,
		),
		...[...registry.tools.values()].map((tool) => registeredTool(environment, child, tool)),
		...others,
	];
	return tools.map((tool) => ({ ...tool, execute: checked(environment, child, tool) }));
}

function checked(
	{ permissions, registry, session }: TaskEnvironment,
	{ budget, subagent }: Child,
	{ name, execute }: ToolDefinition,
): ToolDefinition["execute"] {
	return async (id, input, signal, onUpdate, context) => {
		if (budget.isAtLastStep) throw Failure.notRun(NO_STEPS);
		for (const gate of [...registry.gates]) {
			const call = { context: permissions.context(subagent), tool: name, input: structuredClone(input) };
			const ask = async () => gate(call as Parameters<typeof gate>[0]);
			const answer = await unlessAborted(ask(), signal).catch((error: unknown) => {
				throw Failure.notRun(messageOf(error));
			});
			if (signal?.aborted) throw Failure.notRun("it was aborted.");
			if (answer?.block) throw Failure.notRun(answer.reason ?? "an extension has blocked it.");
		}
		// The session's own directory is the sandbox's, and a call on the host needs Pi's.
		const onHost: ExtensionToolContext = Object.create(context, { cwd: { value: session.context.cwd } });
		return execute(id, input, signal, onUpdate, onHost);
	};
}

function registeredTool(environment: TaskEnvironment, child: Child, tool: SubagentTool): ToolDefinition {
	const { permissions, schemas, session } = environment;
	const { name, description, parameters } = tool;
	const caller = { ...child.caller, isPinned: true, staysInside: true };
	return {
		name,
		label: name,
		description,
		parameters: parameters as TSchema,
		execute: async (id, given, ownSignal, _onUpdate, context) => {
			const input = given as Record<string, unknown>;
			const call = { tool: name, input, place: "sandbox", signal: ownSignal } as const;
			await permissions.permit(call, child.subagent, { kind: "sandboxedTool" });
			const either = (signal?: AbortSignal): AbortSignal =>
				AbortSignal.any([signal ?? [], ownSignal ?? []].flat());
			const sandbox: SubagentSandbox = {
				context: permissions.context(child.subagent),
				signal: ownSignal,
				runTool: async (tool, input, options) => {
					requireValid(schemas, tool, input);
					return route(environment, tool, caller)(id, input, either(options?.signal), undefined, context);
				},
				exec: async (command, { timeout, onData = () => {}, ...options } = {}) => {
					requireValid(schemas, "bash", { command, timeout });
					const signal = either(options.signal);
					const permit = await caller.permit({ tool: "bash", input: { command }, place: "sandbox", signal });
					const services = { ...(caller.services ?? session), context };
					return streamCommand(services, command, {
						signal,
						timeout,
						onData,
						isReadOnly: permit?.isConfined,
					});
				},
			};
			// One that ignores its signal must not keep the task from stopping.
			const result = await unlessAborted(Promise.resolve(tool.execute(input, sandbox)), ownSignal);
			if (ownSignal?.aborted) throw new Error("Operation aborted");
			if (!Array.isArray(result?.content))
				throw new Error(
					`The extension's tool ${name} has a fault: it must return { content: [{ type: "text", text }] }.`,
				);
			return result;
		},
	};
}
