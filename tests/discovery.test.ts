// Which sandbox is chosen, and what the user is told on the way.
import assert from "node:assert/strict";
import { existsSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { controller, sandboxedPi, startingPi, until, World } from "./support/index.ts";

test("the candidate is one that mounts the folder: running before stopped, then by name", async (t) => {
	const world = new World(t);
	world.sbx.create({ name: "a-elsewhere", mounts: [world.folder("projects/work")] });
	world.sbx.create({ name: "b-stopped", status: "stopped" });
	world.sbx.create({ name: "d" });
	world.sbx.create({ name: "c", mounts: [dirname(world.workspace)] });
	world.sbx.set({ extraRows: [null, { name: "a-bare" }, { name: 3 }], stderr: "WARN starting the daemon\n" });
	const pi = await (await world.startPi()).ready("c");
	assert.deepEqual([...new Set(pi.footers)], ["sbx: waiting for sandbox", "sbx: connecting: c", "sbx: c"]);
	assert.deepEqual(pi.notices, []);
	assert.deepEqual(
		world.sbx.invocations().map(({ args }) => args.slice(0, 3).join(" ")),
		["ls --json", "exec -i c"],
	);
});

test("one that exposes credentials, has the folder read-only or works on a copy comes last", async (t) => {
	const world = new World(t);
	world.sbx.create({ name: "a-clone", clone: true });
	world.sbx.create({ name: "b-home", mounts: [world.workspace, world.home] });
	world.sbx.create({
		name: "c-read-only",
		mounts: [dirname(world.workspace), { host: world.workspace, readOnly: true }],
	});
	world.sbx.create({ name: "shell", status: "stopped" });
	world.sbx.set({ updateNotice: true });
	const pi = await (await world.startPi()).ready("shell");
	assert.deepEqual(pi.notices, []);
	const rows = JSON.parse((await world.run(controller, ["ls", "--json"])).stdout);
	assert.deepEqual(
		rows.filter(({ kind }) => kind === "sbx").map(({ name }) => name),
		["shell", "c-read-only", "b-home", "a-clone"],
	);
});

test("a listing that takes too long is tried again", async (t) => {
	const env = { PI_SBX_TIMINGS: "query=2000" };
	const { pi, sbx } = await startingPi(t, { switches: { listingHangs: true }, pi: { env } });
	await pi.untilNotice(/did not answer within \d+ s.*keeps looking/s, "info");
	sbx.set({ listingHangs: false });
	assert.deepEqual((await pi.ready()).warnings, []);
});

test("a stopped sandbox that lists the folder through a link is started and used", async (t) => {
	const world = new World(t, { files: { "a.txt": "here" } });
	const link = join(world.root, "link");
	symlinkSync(world.workspace, link);
	world.sbx.create({ status: "stopped", mounts: [link] });
	const pi = await (await world.startPi()).ready();
	assert.equal((await pi.call("read", { path: world.path("a.txt") })).text, "here");
	assert.equal((await pi.shell("pwd")).output, `${link}\n`);
});

test("Pi chats while it waits, refuses early calls for good, and takes a sandbox that appears", async (t) => {
	const world = new World(t);
	const pi = await world.startPi();
	await pi.untilNotice(/No sbx sandbox mounts.*sbx create.*Chat works.*\/sbx off/s, "info");
	const early = await pi.call("bash", { command: "touch early" });
	assert.match(early.text, /^This call was not run: pi-sbx is waiting for a sandbox/);
	assert.match(pi.seenByModel.systemPrompt, /None is ready yet/);
	world.sbx.create();
	await pi.ready();
	assert.equal((await pi.shell("ls")).output, "");
	assert.equal(pi.notices.length, 1);
});

test("a listing that hangs holds neither Pi's start, an abort nor /sbx off, and leaves no client", async (t) => {
	const { pi, sbx } = await startingPi(t, { switches: { listingHangs: true } });
	const { pid } = await until(() => sbx.invocations("ls")[0]);
	const call = pi.start("read", { path: "a" });
	await call.started();
	await pi.abort();
	assert.match((await call.result).text, /aborted/);
	await pi.command("/sbx off");
	assert.equal(pi.footer, "sbx: host (disabled)");
	await until(() => !existsSync(`/proc/${pid}/fd/0`));
});

test("each of sbx's failures is one warning with its own words and the next step", async (t) => {
	const { pi, sbx, sandbox } = await startingPi(t, { switches: { signedOut: true } });
	await sandbox.stop();
	const cases = [
		[{ signedOut: true }, /Not authenticated.*sbx login/s],
		[{ daemonDown: true }, /ensure daemon:.*sbx diagnose/s],
		[{ oldWrapper: true }, /needs sbx 0\.48 or later\. Upgrade/],
		[{ listingText: "Usage: \x1b]0;title\x07sbx" }, /did not print a list.*Usage: \\u\{1b\}\]0;title/s],
		[{ startFails: true }, /failed to start sandbox:/],
	] as const;
	for (const [index, [switches, expected]] of cases.entries()) {
		if (index > 0) {
			sbx.set(switches);
			await pi.command("/sbx on");
		}
		assert.match(await pi.watch(() => pi.warnings[index], "a warning"), expected);
		await pi.untilFooter(/^sbx: failed: /);
		assert.match(pi.warnings[index], /`\/sbx on` tries again/);
		assert.match((await pi.shell("true")).error ?? "", expected);
		sbx.set({ [Object.keys(switches)[0]]: undefined });
	}
	assert.equal(pi.notices.length, cases.length);
	assert.ok(!pi.notices.some(({ message }) => message.includes("\x1b")));
	assert.deepEqual([...new Set(sbx.invocations().map(({ args }) => args[0]))], ["ls", "exec"]);
});

test("a sandbox in clone mode is refused for that reason", async (t) => {
	const { pi } = await startingPi(t, { sandbox: { clone: true } });
	await pi.untilNotice(/box is in clone mode/, "warning");
	await pi.untilFooter("sbx: failed: box");
});

test("an image's startup hooks are waited for, and their output stays private", async (t) => {
	const helper =
		'#!/bin/sh\necho private; echo private >&2\nuntil [ -e /tmp/status ]; do sleep .05; done\nexit "$(cat /tmp/status)"\n';
	const sandboxOptions = {
		env: { SBX_STARTUP_DIR: "/hooks" },
		files: { "/usr/local/bin/sandbox-startup": helper },
	};
	const { pi, sandbox, world } = await startingPi(t, { sandbox: sandboxOptions });
	await pi.untilFooter("sbx: initializing: box");
	assert.match((await pi.call("write", { path: "early", content: "" })).text, /box is still initializing/);
	sandbox.write({ "/tmp/status": "3" });
	await pi.untilNotice(/failed to initialize.*startup hooks/s, "warning");
	sandbox.write({ "/tmp/status": "0" });
	await pi.command("/sbx on");
	await pi.ready();
	assert.ok(!existsSync(world.path("early")));
	assert.equal(world.sbx.invocations("exec").length, 2);
	assert.doesNotMatch(JSON.stringify(pi.records), /private/);
});

test("--sbx-wait holds the first prompt of an unattended run", async (t) => {
	const world = new World(t);
	world.sbx.create();
	world.sbx.set({ execDelayMs: 4000 });
	const { results } = await world.print([["bash", { command: "id -un" }]], { args: ["--sbx-wait", "80"] });
	assert.equal(results[0].text, "agent\n");
});

test("an unattended run hears of bad options on stderr, and its tools stay closed", async (t) => {
	const world = new World(t);
	world.sbx.create();
	for (const [args, expected] of [
		[["--sbx-wait", "soon"], /--sbx-wait is "soon"/],
		[["--sbx", "vm:x"], /"vm" is not a kind of sandbox/],
	] as const) {
		const { results, stderr } = await world.print([["bash", { command: "touch ran" }]], { args: [...args] });
		assert.match(stderr, expected);
		assert.match(results[0].text, expected);
	}
	assert.ok(!existsSync(world.path("ran")));
});

test("a mount that holds Pi's credentials gets a warning, and the built-in sandbox refuses it", async (t) => {
	const { pi, world } = await sandboxedPi(t);
	world.sbx.create({ name: "wide", mounts: [world.workspace, { host: world.home, readOnly: true }] });
	await pi.command("/sbx wide");
	await pi.untilNotice(/wide mounts .*home, which exposes Pi's credentials/, "warning");
	const local = await world.startPi({ args: ["--sbx", "local"], cwd: world.home });
	await local.untilNotice(/credentials/, "warning");
	assert.match((await local.shell("true")).error ?? "", /credentials/);
});
