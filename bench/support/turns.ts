// Tool calls as a user meets them: within a turn, in a Pi process of its own.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { type World, which } from "../../tests/support/index.ts";
import { ALL_TOOLS } from "../../tests/support/main-job.ts";
import type { Pi } from "../../tests/support/pi.ts";
import type { PiOptions } from "../../tests/support/world.ts";
import type { Job } from "./rig.ts";

/** Puts rg and fd where Pi keeps its own copies. On PATH alone, it would run each once more for every call. */
export function keepSearchPrograms(world: World, find: (name: string) => string = which): void {
	const kept = join(world.agentDir, "bin");
	if (existsSync(kept)) return;
	mkdirSync(kept);
	for (const name of ["rg", "fd"]) symlinkSync(find(name), join(kept, name));
}

/** With `product: false` it is plain Pi. Otherwise the sandbox is ready, and has had its first checkpoint. */
export async function timedPi(world: World, { args = [], env, ...options }: PiOptions): Promise<Pi> {
	keepSearchPrograms(world);
	const pi = await world.startPi({
		...options,
		before: [join(import.meta.dirname, "stopwatch.ts")],
		args: [...ALL_TOOLS, ...args],
		env: { ...env, SCRIPTED_MODEL_RECORD: "" },
	});
	if (options.product !== false) await pi.untilFooter(/^sbx: \S+$/, 0);
	assert.equal((await pi.call("bash", { command: "true" })).isError, false);
	return pi;
}

/** Takes a turn that does these jobs one after another. Returns each call's milliseconds. */
export async function timeTurn(pi: Pi, jobs: Job[]): Promise<number[]> {
	const results = await pi.startSteps(...jobs.map(({ tool, input }) => [[tool, input()]])).results;
	for (const [index, { expect }] of jobs.entries()) assert.match(results[index].text, expect);
	const { message } = pi.notices.findLast(({ message }) => message.startsWith("stopwatch "));
	const times = JSON.parse(message.slice("stopwatch ".length));
	assert.equal(times.length, jobs.length);
	return times;
}
