// Sixteen subagents at once, beside a Pi process of their own; and what a permission rule adds to a call.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { bash, parseTask, setAgents, task } from "../tests/agents/index.ts";
import { localPi, said } from "../tests/local/index.ts";
import { root, World } from "../tests/support/index.ts";
import { against, figure, median, spread, table } from "./support/report.ts";

const CHILDREN = 16;
const ROUNDS = 10;
const CALLS = 300;

/** Holds each subagent at its first call until all have made one, and then takes the time and the memory. */
const METER = `return import(${JSON.stringify(join(root, "extension/api.ts"))}).then(({ withSandboxApi }) => withSandboxApi(pi, (api) => {
	let round, result, started, times = [];
	pi.on("tool_call", ({ toolName }) => {
		started = performance.now();
		if (toolName === "task") round ??= { started, rss: process.memoryUsage.rss(), count: 0, ...Promise.withResolvers() };
	});
	pi.on("tool_result", ({ toolName }) => void (toolName === "bash" && times.push(performance.now() - started)));
	api.onSubagentCall(() => {
		const { promise, resolve } = round;
		if (++round.count < ${CHILDREN}) return promise;
		result = { ms: performance.now() - round.started, bytes: process.memoryUsage.rss() - round.rss };
		round = undefined;
		resolve();
	});
	pi.registerCommand("meter", { handler: (_, { ui }) => ui.notify(JSON.stringify({ ...result, times: times.splice(0) })) });
}))`;

const world = new World();
try {
	const processes = { ms: [], bytes: [] };
	const batches = [0, 1].map(() => ({ ms: [], bytes: [] }));
	const options = { args: ["--sbx", "local"], after: [world.extension(METER)] };
	setAgents(world, { maxSubagents: CHILDREN });
	for (let round = -1; round < ROUNDS; round++) {
		const started = performance.now();
		const bare = await world.startPi({ product: false });
		const ms = performance.now() - started;
		const bytes =
			Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${bare.process.pid}/status`, "utf8"))[1]) * 1024;
		await bare.close();
		const pi = await localPi(world, options);
		await pi.call(...bash("true"));
		const samples = [[processes, { ms, bytes }]];
		for (const batch of batches) {
			const results = await pi.calls(...Array(CHILDREN).fill(task("general", [[bash("echo ok")]])));
			if (!results.every((result) => parseTask(result).text === "ok\n")) throw new Error(results[0].text);
			samples.push([batch, JSON.parse(await said(pi, "/meter"))]);
		}
		await pi.close();
		for (const [series, sample] of round < 0 ? [] : samples)
			for (const key of ["ms", "bytes"]) series[key].push(sample[key]);
	}
	const columns = ["What", "All ready, ms", "Each, ms", "× process", "Goal", "Each, MB", "× process", "Goal"];
	const row = table("Subagents", columns);
	const [time, memory] = [median(processes.ms), median(processes.bytes)];
	row("A `pi --mode rpc` process", "", spread(processes.ms), "", "", figure(memory / 1e6), "", "");
	for (const [index, { ms, bytes }] of batches.entries()) {
		const [each, size] = [median(ms) / CHILDREN, median(bytes) / CHILDREN];
		const shares = (value: number, whole: number, goal: number) => [
			(value / whole).toFixed(4),
			against(value / whole, goal),
		];
		const name = `A Pi's ${index === 0 ? "first" : "next"} ${CHILDREN} subagents`;
		row(
			name,
			spread(ms),
			figure(each),
			...shares(each, time, 1 / 50),
			figure(size / 1e6),
			...shares(size, memory, 1 / 20),
		);
	}

	const pi = await localPi(world, options);
	const ruleRow = table("Permission rules", ["Rules", "bash `true && true`, ms"]);
	for (const count of [0, 50]) {
		const rules = Array.from({ length: count }, (_, index) => [`program${index} *`, "deny"]);
		setAgents(world, { permission: { bash: Object.fromEntries(rules) } });
		await pi.startSteps(...Array(CALLS).fill([bash("true && true")])).results;
		ruleRow(count, spread(JSON.parse(await said(pi, "/meter")).times));
		await pi.newSession();
		await pi.ready("local");
	}
} finally {
	await world.close();
}
