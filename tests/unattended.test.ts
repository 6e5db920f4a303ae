// With no terminal and no RPC client, nothing but pi-sbx keeps Pi's process alive.
import assert from "node:assert/strict";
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
