// With no terminal and no RPC client, nothing but pi-sbx keeps Pi's process alive.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { signal, until, World } from "./support/index.ts";
import { controllerOf, isRunning } from "./support/whereabouts.ts";

test("an unattended run outlives its controller, and hears what became of the call", async (t) => {
	const world = new World(t);
	const sandbox = world.sbx.create();
	const run = world.print([["bash", { command: "sleep 603" }]], { args: ["--sbx-wait", "60"] });
	await until(() => isRunning(sandbox, "sleep 603"));
	signal(controllerOf(world));
	const { code, results } = await run;
	assert.match(results[0]?.text ?? "", /interrupted\. The pi-sbx controller stopped \(SIGKILL\)/);
	assert.equal(code, 0);
});

test("an unattended run's first prompt waits for a sandbox that is on its way, and not for a missing one", async (t) => {
	const world = new World(t);
	const env = { SCRIPTED_MODEL_RECORD: join(world.root, "seen.json") };
	const seen = () => JSON.parse(readFileSync(env.SCRIPTED_MODEL_RECORD, "utf8")).systemPrompt;
	const { stderr } = await world.print([], { env });
	assert.match(seen(), /None is ready yet/);
	assert.doesNotMatch(stderr, /Tools are unavailable/);

	world.sbx.create();
	world.sbx.set({ execDelayMs: 3000 });
	const { results } = await world.print([["bash", { command: "uname -n" }]], { env });
	assert.equal(results[0].text, "box\n");
	assert.match(seen(), /run in the Linux sandbox "box".*Shared with the host/s);
});

test("an unattended run ends with a summary, and fails if --sbx-wait runs out", async (t) => {
	const world = new World(t);
	const late = await world.print([["read", { path: "a" }]], { args: ["--sbx-wait", "0.5"] });
	assert.match(late.stderr, /No sandbox was ready within 0.5 s/);
	assert.match(late.stderr, /Summary: 1 call not run\.\n$/);
	assert.equal(late.code, 125);
	const mistyped = await world.print([], { args: ["--sbx-wait", "60s"] });
	assert.doesNotMatch(mistyped.stderr, /Summary/);
	assert.equal(mistyped.code, 125);

	world.sbx.create();
	const calls = [
		["bash", { command: "true" }],
		["read", { path: "a" }],
		["bash", { command: "true", execution_target: "host" }],
	];
	const { code, stderr } = await world.print(calls, { args: ["--sbx-wait", "60"] });
	assert.equal(
		stderr,
		"pi-sbx: Summary: 2 calls in box, 1 call refused on the host. `pi-sbx log` has the record.\n",
	);
	assert.equal(code, 0);
});
