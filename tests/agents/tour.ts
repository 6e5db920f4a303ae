// Each feature of agents once, in one Pi, for runtimes and releases on which the whole of their tests would take too long.
import assert from "node:assert/strict";
import { until } from "../support/index.ts";
import { agentPi, bash, delivered, parseTask, runTask, setupOf, task } from "./index.ts";

export async function checkAgents(
	test: { after(cleanup: () => unknown): void },
	program: string[],
): Promise<void> {
	const agent = { general: { permission: { task: "allow" } }, brief: { steps: 2 }, apart: { copy: true } };
	const agents = { maxSubagents: 1, agent, permission: { bash: { "rm *": "deny" } } };
	const { world, pi } = await agentPi(test, agents, { program, env: { HOST_SECRET: "1" } });
	const calls = [bash("echo x$HOST_SECRET"), bash("touch a"), bash("true; rm b")];
	const { id, text } = await runTask(pi, "general", [[task("explore", [calls])]]);
	assert.match(text, /\nx\n[\s\S]*Permission denied[\s\S]*it is denied/);
	assert.equal((await setupOf(pi, "general", { task_id: id })).prompts, 2);
	assert.match((await runTask(pi, "brief", Array(5).fill([bash("true")]))).text, /limit of 2 steps/);
	assert.match((await runTask(pi, "apart", [[bash("echo new >a")]])).text, /\n\+new/);
	assert.ok((await pi.entries()).some(({ kind }) => kind === "subagent"));

	const aborted = pi.start(...task("general", [[bash("sleep 608")]]));
	await until(() => world.processes().some(({ command }) => command === "sleep 608"));
	await pi.abort();
	assert.equal(parseTask(await aborted.result).text, "It was aborted.");

	await pi.command("/agents plan");
	await runTask(pi, "general", [[bash("echo later")]], { background: true });
	(await pi.nextDialog()).answer("Yes, once");
	await until(async () => (await delivered(pi))[0]?.text === "later\n");
	assert.deepEqual(pi.warnings, []);
}
