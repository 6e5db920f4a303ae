// What the tests of subagents, roles and permissions share.
import assert from "node:assert/strict";
import { type Call, type ToolResult, World, writeFiles } from "../support/index.ts";
import type { Pi } from "../support/pi.ts";
import type { PiOptions, WorldOptions } from "../support/world.ts";

/** A list of calls made at once, or the answer. */
export type Step = Call[] | string;

export const bash = (command: string): Call => ["bash", { command }];

/** The prompt that makes a subagent take these steps, and then repeat their results unless it has answered. */
export function childScript(...steps: Step[]): string {
	const script = steps.map((step) =>
		typeof step === "string" ? step : step.map(([name, args]) => ({ name, arguments: args })),
	);
	return JSON.stringify([...script, "$results"]);
}

export function task(agent: string, steps: Step[], more: object = {}): Call {
	return ["task", { description: "a test", subagent_type: agent, prompt: childScript(...steps), ...more }];
}

export function parseTask(result: ToolResult | string): { id: string; state: string; text: string } {
	const xml = typeof result === "string" ? result : result.text;
	const found =
		/^<task id="(\w{8})" state="(\w+)">\n(?:<summary>.*\n)?<(task_\w+)>\n([\s\S]*)\n<\/\3>\n<\/task>$/.exec(
			xml,
		);
	assert.ok(found, xml);
	assert.equal(found[3], found[2] === "error" ? "task_error" : "task_result");
	return { id: found[1], state: found[2], text: found[4] };
}

export async function runTask(pi: Pi, agent: string, steps: Step[], more: object = {}) {
	return parseTask(await pi.call(...task(agent, steps, more)));
}

/** What a subagent of this name is given. */
export async function setupOf(pi: Pi, agent: string, more: object = {}) {
	return JSON.parse((await runTask(pi, agent, ["$setup"], more)).text);
}

/** Writes the user's own `subagents.json`. */
export function setAgents(
	world: World,
	{ maxSubagents = 4, ...subagents }: Record<string, unknown> = {},
): void {
	writeFiles(world.agentDir, { "subagents.json": JSON.stringify({ maxSubagents, subagents }, null, "\t") });
}

/** A Pi in the built-in sandbox, with these agents and rules. */
export async function agentPi(
	test: { after(cleanup: () => unknown): void },
	agents: Record<string, unknown> = {},
	{ files, extension, args = [], ...options }: PiOptions & WorldOptions & { extension?: string } = {},
) {
	const world = new World(test, { files });
	setAgents(world, agents);
	const after = extension === undefined ? [] : [world.extension(extension)];
	const start = async (...more: string[]) =>
		(await world.startPi({ after, ...options, args: ["--sbx", "local", ...args, ...more] })).ready("local");
	return { world, start, pi: await start() };
}

/** The results of background tasks that the session has, oldest first. */
export async function delivered(pi: Pi) {
	const entries = await pi.entries();
	return entries.flatMap(({ customType, content }) =>
		customType === "pi-sbx-task-result" ? parseTask(content) : [],
	);
}

/** A command that says that it has started, and then waits for the test. */
export const gate = (name: string): Call =>
	bash(`touch ${name}.up; until [ -e ${name}.go ]; do sleep 0.05; done`);
