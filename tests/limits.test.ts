// Real use lies below the limits and takes little memory. Beyond them, a call is refused with the cause.
import assert from "node:assert/strict";
import { existsSync, readFileSync, statSync } from "node:fs";
import { test } from "node:test";
import { BODY_BYTES } from "../extension/generated.ts";
import { type Files, until, World } from "./support/index.ts";
import { memoryOf } from "./support/processes.ts";
import { openSession } from "./support/session.ts";
import { controllerOf, workersIn } from "./support/whereabouts.ts";

const MB = 1 << 20;
const LINE = `${"a line of an ordinary log, ".padEnd(63, ".")}\n`;
const LARGE = `${LINE.repeat((100 * MB) / LINE.length)}the end\n`;
const LAST_LINE = (100 * MB) / LINE.length + 1;

/** A new worker and controller for each test, since a process's peak memory never falls. */
async function setUp(t, files: Files = {}) {
	const world = new World(t, { files: { small: "one\n", ...files } });
	// On tmpfs, reading a hole fills no page cache.
	const sandbox = world.sbx.create({ folders: { "/logs": MB } });
	const { call, ready } = await openSession(world);
	await ready();
	const text = async (name: string, args: object) => (await call(name, args)).text;

	// Threads and buffers that every call needs are not growth.
	await text("bash", { command: "seq 100000" });
	await text("grep", { pattern: "one", path: "small" });
	const pids = { worker: workersIn(sandbox)[0], controller: controllerOf(world) };
	const before = { worker: memoryOf(pids.worker).peak, controller: memoryOf(pids.controller).peak };
	/** Each test moves at least `LARGE`. A process that streams it never holds even half. */
	const assertStreamedBy = (...names: (keyof typeof pids)[]) => {
		for (const name of names) {
			const growth = memoryOf(pids[name]).peak - before[name];
			assert.ok(growth < LARGE.length / MB / 2, `The ${name} grew by ${growth} MiB.`);
		}
	};
	const makeHugeLog = async () => {
		await sandbox.sh("cd /logs; echo first >log; truncate -s 10G log; printf '\\nwanted\\nlast' >>log");
		assert.equal((await sandbox.sh("stat -c %s /logs/log")).stdout, `${10 * 1024 * MB + 12}\n`);
	};
	return { world, sandbox, call, text, assertStreamedBy, makeHugeLog };
}

test("a 10 GB log is read by offset, in flat memory", async (t) => {
	const { text, assertStreamedBy, makeHugeLog } = await setUp(t);
	await makeHugeLog();
	assert.equal(
		await text("read", { path: "/logs/log", offset: 3, limit: 1 }),
		"wanted\n\n[1 more lines in file. Use offset=4 to continue.]",
	);
	assertStreamedBy("worker", "controller");
});

test("a 100 MB file is read and searched, in flat memory", async (t) => {
	const { text, assertStreamedBy } = await setUp(t, { large: LARGE });
	assert.match(await text("read", { path: "large" }), new RegExp(`lines 1-800 of ${LAST_LINE + 1} `));
	for (const path of ["large", "."]) {
		assert.equal(await text("grep", { pattern: "the end", path }), `large:${LAST_LINE}: the end`);
	}
	assert.match(await text("grep", { pattern: "line", limit: 1e9 }), /50\.0KB limit reached/);
	assertStreamedBy("worker", "controller");
});

test("a command prints 200 MB, in flat memory", async (t) => {
	const { call, sandbox, assertStreamedBy } = await setUp(t, { large: LARGE });
	const { text, details } = await call("bash", { command: "cat large large" });
	assert.match(text, /the end\n/);
	assert.equal(statSync(sandbox.hostPath(details.fullOutputPath)).size, 2 * LARGE.length);
	assertStreamedBy("worker", "controller");
});

test("a 100 MB file is edited", async (t) => {
	const { call, world } = await setUp(t, { large: LARGE });
	const edits = [{ oldText: "the end", newText: "a new end" }];
	const { details } = await call("edit", { path: "large", edits });
	assert.equal(details.firstChangedLine, LAST_LINE);
	assert.ok(world.read("large") === LARGE.replace("the end", "a new end"));
});

test("a 100 MB file is written, and the controller holds little of it", async (t) => {
	const { text, world, assertStreamedBy } = await setUp(t, { large: "old" });
	assert.match(await text("write", { path: "large", content: LARGE }), /^Success/);
	assert.ok(readFileSync(world.path("large"), "latin1") === LARGE);
	assertStreamedBy("controller");
});

test("what is too large is refused, and changes nothing", async (t) => {
	const { text, makeHugeLog } = await setUp(t);
	const content = "x".repeat(BODY_BYTES + 1);
	assert.match(await text("write", { path: "small", content }), /not run.*over the limit of 256 MiB/);
	await makeHugeLog();
	const edits = [{ oldText: "first", newText: "" }];
	assert.match(await text("edit", { path: "/logs/log", edits }), /over the limit of 256/);
	for (const bytes of [200_000, 2 * MB, 20 * MB]) {
		assert.match(await text("grep", { pattern: "x".repeat(bytes) }), /over the limit of/);
	}
	assert.equal(await text("read", { path: "small" }), "one\n");
});

test("256 calls run at once, and one more is refused", async (t) => {
	const { call, text, world, sandbox } = await setUp(t);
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
