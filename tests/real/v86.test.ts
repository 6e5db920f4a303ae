// The i686 worker in the real v86 emulator, on a 9p mount, behind the tests' External Sandbox server.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { bash, runTask, setAgents } from "../agents/index.ts";
import { answering } from "../history/index.ts";
import { assertDoctor } from "../kinds/doctor.ts";
import { startServer } from "../kinds/external/server.ts";
import { until, World } from "../support/index.ts";
import { ALL_TOOLS, doMainJob } from "../support/main-job.ts";
import { exchange, forward } from "../support/ports.ts";
import { bootV86 } from "./v86/machine.ts";

test("in v86", async (t) => {
	const world = new World(t, { sbx: false });
	const machine = await bootV86(world.workspace);
	world.onClose(machine.stop);
	const server = await startServer(world, machine);
	setAgents(world);
	const pi = await world.startPi({ args: ["--sandbox-url", server.url, "--tools", `${ALL_TOOLS[1]},task`] });
	await pi.ready(server.url);
	const connected = pi.footers.length;
	const run = async (command: string) => (await pi.call("bash", { command })).text;

	await t.test("a model fixes a bug with all seven tools, and that can be undone", async () => {
		assert.equal(await run("uname -m; id -u; pwd"), `i686\n1000\n${world.workspace}\n`);
		await doMainJob(pi, world.workspace);
		await answering(pi, "/sbx undo", true);
		assert.equal(existsSync(world.path("docs/changes.md")), false);
	});

	await t.test("output outlasts the server's cap", async () => {
		const lines = `${"x".repeat(1023)}\n`.repeat(1024);
		world.write({ lines });
		const { fullOutputPath } = await pi.shell("cp lines /tmp; for _ in {1..17}; do cat /tmp/lines; done");
		const digest = (text) => createHash("sha256").update(text).digest("hex");
		await until(() => digest(readFileSync(fullOutputPath)) === digest(lines.repeat(17)), "all of the output");
		assert.equal(server.started.filter(({ argv }) => argv[1] === "reader").length, 2);
	});

	await t.test("what fits its memory is edited, and what does not is refused", async () => {
		// With CRLFs and a loose match, it is held several times over.
		const edit = async (megabytes: number) => {
			world.write({ large: `${`${"x".repeat(1022)}\r\n`.repeat(megabytes * 1024 - 1)}it’s here\r\n` });
			const edits = [{ oldText: "it's here", newText: "gone" }];
			return (await pi.call("edit", { path: "large", edits })).text;
		};
		const [, limit] = /over the limit of (\d+)\.0MB in a sandbox with 4\d\d\.\dMB of memory/.exec(
			await edit(64),
		);
		assert.match(await edit(Number(limit)), /^Success/);
		assert.match(await run("for _ in {1..17}; do cat /tmp/lines; done"), /over the limit of 16\.0MB/);
	});

	await t.test("a read-only agent changes nothing", async () => {
		world.write({ kept: "kept\n" });
		const look = bash("cat kept; echo lost >kept; chmod 600 kept; touch kept; chown 1000 kept");
		const { text } = await runTask(pi, "explore", [[look]]);
		const hasLandlock = Number(await machine.sh("uname -r | cut -d. -f2")) > 1;
		assert.match(text, hasLandlock ? /^kept\n.*denied\n(.*not permitted\n){3}/ : /not run/);
		assert.equal(world.read("kept"), "kept\n");
	});

	await t.test("forwarding says that loopback is down, and works once it is up", async () => {
		await assertDoctor(world, server.url, 0, /loopback interface is down.*shared in both directions/s);
		const port = await forward(pi, 8080);
		assert.equal(await exchange(port, "").catch(() => ""), "");
		await pi.untilNotice(/loopback interface is down.*ip link set lo up/s, "warning");
		await machine.sh("ip link set lo up");
		const listening = pi.shell("nc -ll -p 8080 -e cat");
		await until(async () => (await exchange(port, "hello").catch(() => "")) === "hello");
		await pi.abortShell();
		await listening;
	});

	assert.deepEqual([pi.footers.slice(connected), server.violations], [[], []]);
});
