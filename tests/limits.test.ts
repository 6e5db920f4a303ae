// Real use lies below the limits and takes little memory. Beyond them, a call is refused with the cause.
import assert from "node:assert/strict";
import { existsSync, readFileSync, statSync } from "node:fs";
import { test } from "node:test";
import { BODY_BYTES } from "../extension/generated.ts";
import { until, World } from "./support/index.ts";
import { memoryOf } from "./support/processes.ts";
import { openSession } from "./support/session.ts";
import { controllerOf, workersIn } from "./support/whereabouts.ts";

const MB = 1 << 20;
const LINE = `${"a line of an ordinary log, ".padEnd(63, ".")}\n`;

test("the limits lie above real use", async (t) => {
	const world = new World(t, { files: { small: "one\n" } });
	// On tmpfs, reading a hole fills no page cache.
	const sandbox = world.sbx.create({ folders: { "/logs": MB } });
	const { call, ready } = await openSession(world);
	await ready();
	const text = async (name: string, args: object) => (await call(name, args)).text;
	const large = `${LINE.repeat((100 * MB) / LINE.length)}the end\n`;
	const lastLine = (100 * MB) / LINE.length + 1;
	world.write({ large });

	await text("bash", { command: "seq 100000" });
	await text("grep", { pattern: "one", path: "small" });
	const pids = [...workersIn(sandbox), controllerOf(world)];
	assert.equal(pids.length, 2);
	const before = pids.map((pid) => memoryOf(pid).peak);
	const assertFlat = () => {
		const growth = pids.map((pid, index) => memoryOf(pid).peak - before[index]);
		assert.ok(Math.max(...growth) < 40, `The worker and the controller grew by ${growth} MiB.`);
	};

	await t.test("a 10 GB log is read by offset, in flat memory", async () => {
		await sandbox.sh("cd /logs; echo first >log; truncate -s 10G log; printf '\\nwanted\\nlast' >>log");
		assert.equal((await sandbox.sh("stat -c %s /logs/log")).stdout, `${10 * 1024 * MB + 12}\n`);
		assert.equal(
			await text("read", { path: "/logs/log", offset: 3, limit: 1 }),
			"wanted\n\n[1 more lines in file. Use offset=4 to continue.]",
		);
		assertFlat();
	});

	await t.test("a 100 MB file is read and searched, in flat memory", async () => {
		assert.match(await text("read", { path: "large" }), new RegExp(`lines 1-800 of ${lastLine + 1} `));
		for (const path of ["large", "."]) {
			assert.equal(await text("grep", { pattern: "the end", path }), `large:${lastLine}: the end`);
		}
		assert.match(await text("grep", { pattern: "line", limit: 1e9 }), /50\.0KB limit reached/);
		assertFlat();
	});

	await t.test("a command prints 200 MB, in flat memory", async () => {
		const { text, details } = await call("bash", { command: "cat large large" });
		assert.match(text, /the end\n/);
		assert.equal(statSync(sandbox.hostPath(details.fullOutputPath)).size, 2 * large.length);
		assertFlat();
	});

	await t.test("a 100 MB file is edited", async () => {
		const edits = [{ oldText: "the end", newText: "a new end" }];
		const { details } = await call("edit", { path: "large", edits });
		assert.equal(details.firstChangedLine, lastLine);
		assert.ok(world.read("large") === large.replace("the end", "a new end"));
	});

	await t.test("a 100 MB file is written, and the controller holds little of it", async () => {
		assert.match(await text("write", { path: "large", content: large }), /^Success/);
		assert.ok(readFileSync(world.path("large"), "latin1") === large);
		assert.ok(memoryOf(pids[1]).peak - before[1] < 40);
	});

	await t.test("what is too large is refused, and changes nothing", async () => {
		const content = "x".repeat(BODY_BYTES + 1);
		assert.match(await text("write", { path: "small", content }), /not run.*over the limit of 256 MiB/);
		const edits = [{ oldText: "first", newText: "" }];
		assert.match(await text("edit", { path: "/logs/log", edits }), /over the limit of 256/);
		for (const bytes of [200_000, 2 * MB, 20 * MB]) {
			assert.match(await text("grep", { pattern: "x".repeat(bytes) }), /over the limit of/);
		}
		assert.equal(await text("read", { path: "small" }), "one\n");
	});

	await t.test("256 calls run at once, and one more is refused", async () => {
		const stop = new AbortController();
		const signal = () => AbortSignal.any([stop.signal]);
		const command = (index: number) => `: >started-${index}; exec sleep 600`;
		const running = Array.from({ length: 256 }, (_, index) =>
			call("bash", { command: command(index) }, { signal: signal() }),
		);
		await until(() => running.every((_, index) => existsSync(world.path(`started-${index}`))));
		assert.match(await text("ls", {}), /not run: 256 calls are already running/);
		stop.abort();
		for (const result of await Promise.all(running)) assert.match(result.text, /aborted/);
		await until(() => !sandbox.processes().some(({ command }) => command === "sleep 600"));
		await until(async () => (await text("read", { path: "small" })) === "one\n");
	});
});
