// Pi on Bun, from its source and as the standalone binary that its releases are.
import assert from "node:assert/strict";
import { join } from "node:path";
import { describe, test } from "node:test";
import { delegatingWorld, piSubagents, probe, report } from "../agents/others.ts";
import { checkAgents } from "../agents/tour.ts";
import { localPi } from "../local/index.ts";
import { built, toolsDir } from "../support/host.ts";
import { root, sandboxedPi, signal, until, World } from "../support/index.ts";
import { ALL_TOOLS, doMainJob } from "../support/main-job.ts";
import { Terminal } from "../support/terminal.ts";
import { controllerOf, isRunning } from "../support/whereabouts.ts";

const FORMS = {
	source: [
		built(join(toolsDir, "bun/bin/bun")),
		join(root, "node_modules/@earendil-works/pi-coding-agent/dist/bun/cli.js"),
	],
	binary: [built(join(toolsDir, "pi-binary/pi"))],
};

for (const [form, program] of Object.entries(FORMS)) {
	describe(`Pi on Bun, as ${form}`, () => {
		test("does the main job, calls the host, and reloads", async (t) => {
			const world = new World(t);
			world.sbx.create();
			const runtime = world.extension(
				'pi.registerCommand("bun", { handler: (_, c) => c.ui.notify(Bun.version) })',
			);
			const pi = await (await world.startPi({ program, args: ALL_TOOLS, after: [runtime] })).ready();
			await pi.command("/bun");
			await pi.untilNotice(/^\d+\.\d+/);
			await doMainJob(pi, world.workspace);
			for (const [name, input, expected] of [
				["write", { path: "new/a", content: "one" }, /^Successfully/],
				["edit", { path: "new/a", edits: [{ oldText: "one", newText: "two" }] }, /^Successfully/],
				["read", { path: "new/a" }, /^two$/],
				["grep", { pattern: "two", path: "new" }, /^a:1: two$/],
				["bash", { command: "pwd" }, new RegExp(`^${world.workspace}\n$`)],
			]) {
				const call = pi.start(name, { ...input, execution_target: "host" });
				(await pi.nextDialog()).answer(true);
				assert.match((await call.result).text, expected);
			}
			await pi.reload();
			assert.equal((await (await pi.ready()).shell("uname -n")).output, "box\n");
			assert.deepEqual(pi.warnings, []);
			await pi.close();
			await until(() => controllerOf(world) === undefined);
		});

		test("carries large texts, and recovers from a lost controller", async (t) => {
			const { world, pi } = await sandboxedPi(t, { pi: { program } });
			const content = "line\n".repeat(1_000_000);
			await pi.call("write", { path: "large", content });
			assert.ok(world.read("large") === content);
			const since = pi.footers.length;
			signal(controllerOf(world));
			await pi.untilFooter(/reconnecting/, since);
			assert.equal((await (await pi.ready()).call("bash", { command: "wc -l <large" })).text, "1000000\n");
		});

		test("with --print waits for its calls, outlives its controller, and then exits", async (t) => {
			const world = new World(t);
			const sandbox = world.sbx.create();
			const commands = ["sleep 1; uname -n", "sleep 604"].map((command) => ["bash", { command }]);
			const run = world.print(commands, { program });
			await until(() => isRunning(sandbox, "sleep 604"));
			signal(controllerOf(world));
			const { code, results } = await run;
			assert.equal(results[0].text, "box\n");
			assert.match(results[1].text, /interrupted/);
			assert.equal(code, 0);
		});

		test("runs subagents, roles and rules", (t) => checkAgents(t, program));

		test("keeps pi-subagents' subagent in the sandbox", async (t) => {
			const world = delegatingWorld(t);
			const pi = await localPi(world, { program, args: ["--sbx", "local"], after: [piSubagents()] });
			await pi.call(...probe(world, "seen", { async: false }));
			assert.equal(await report(world, "seen"), world.workspace);
		});

		test("asks in the terminal", async (t) => {
			const world = new World(t);
			const terminal = new Terminal(world, { program, args: ["--sbx", "local"] });
			await terminal.until(/sbx: local/);
			terminal.submit("!YOLO echo $((6 * 7))x");
			await terminal.choose("Yes");
			await terminal.until(/42x/);
		});
	});
}
