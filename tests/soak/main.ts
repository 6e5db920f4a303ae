// scripts/soak: its arguments and its report.
import { parseArgs } from "node:util";
import { World } from "../support/index.ts";
import { type Plan, soak } from "./run.ts";

function readPlan(): Plan {
	const text = (fallback: string) => ({ type: "string", default: fallback }) as const;
	const options = {
		calls: text("100000"),
		kills: text("200"),
		seed: text("1"),
		sabotage: { type: "boolean" },
	} as const;
	try {
		const { values } = parseArgs({ options });
		const [calls, kills] = [Number(values.calls), Number(values.kills)];
		if (!Number.isInteger(kills) || kills < 3) throw new Error("--kills needs a whole number from 3 up.");
		if (!Number.isInteger(calls) || calls < 50 * kills)
			throw new Error("--calls needs at least 50 for each kill.");
		return { calls, kills, seed: values.seed, sabotage: values.sabotage ?? false };
	} catch (error) {
		console.error(`error: ${error.message} See scripts/soak --help.`);
		process.exit(2);
	}
}

const plan = readPlan();
const world = new World();
for (const name of ["SIGINT", "SIGTERM"])
	process.once(name, () => world.close().finally(() => process.exit(1)));
const { findings, usage } = await soak(world, plan).finally(() => world.close());

console.log(
	`\n${plan.calls} calls and ${plan.kills} kills in ${Math.round(process.uptime())} s, seed ${plan.seed}`,
);
console.table(Object.fromEntries(Object.entries(findings.counts).sort()));
console.table(usage);
for (const [check, faults] of findings.faults) {
	console.log([`${check}: ${faults.length}`, ...faults.slice(0, 3)].join("\n    "));
}
const passed = [...findings.faults.values()].every((faults) => faults.length > 0 === plan.sabotage);
console.log(passed ? "Passed" : plan.sabotage ? "Failed: a check missed its sabotage" : "Failed");
process.exitCode = passed ? 0 : 1;
