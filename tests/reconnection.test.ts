// Losing the worker, the client, the controller or Pi.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { describe, test } from "node:test";
import { FAST_HEARTBEAT, type Setup, sandboxedPi, signal, until, World } from "./support/index.ts";
import { openSession } from "./support/session.ts";
import { controllerOf, HOST_FOOTER, isRunning, placeOf } from "./support/whereabouts.ts";

const LONG_COMMAND = "echo once >>log; sleep 601 & echo started; sleep 602";

async function busyPi(t, setup: Setup = {}) {
	const started = await sandboxedPi(t, setup);
	const call = started.pi.start("bash", { command: LONG_COMMAND });
	await until(() => isRunning(started.sandbox, "sleep 601") && isRunning(started.sandbox, "sleep 602"));
	const commandHasEnded = () =>
		!isRunning(started.sandbox, "sleep 601") && !isRunning(started.sandbox, "sleep 602");
	return { ...started, call, commandHasEnded };
}

// Some of these wait out a heartbeat, and use no processor meanwhile.
describe("a loss", { concurrency: 3 }, () => {
	const losses = {
		"the channel goes silent": [
			{ pi: { env: FAST_HEARTBEAT } },
			async ({ sbx, pi }) => {
				sbx.set({ silent: true });
				await pi.untilNotice(/has not answered for 6 s/);
				sbx.set({ silent: false });
			},
		],
		"the sandbox is stopped": [{}, ({ sandbox }) => sandbox.stop()],
		"the client is killed": [{}, ({ sbx }) => signal(sbx.invocations("exec")[0].pid)],
		"the client is killed and the guest sees no end of input": [
			{ switches: { stdinEnd: "never" } },
			({ sbx }) => signal(sbx.invocations("exec")[0].pid),
		],
		"the controller is killed": [
			{ switches: { stdinEnd: "never" } },
			({ world }) => signal(controllerOf(world)),
		],
	} as const;
	for (const [name, [setup, lose]] of Object.entries(losses)) {
		test(`is recovered from without a replay when ${name}`, async (t) => {
			const busy = await busyPi(t, setup);
			const { pi, world, sbx } = busy;
			sbx.create({ name: "a-better-candidate" });
			await lose(busy);
			assert.match((await busy.call.result).text, /interrupted.*may have made changes/s);
			await pi.untilFooter("sbx: reconnecting: box", 0);
			assert.equal(await placeOf(await pi.ready()), "box");
			await until(busy.commandHasEnded);
			assert.equal(world.read("log"), "once\n");
			assert.deepEqual(
				pi.notices.map(({ level }) => level),
				["info"],
			);
			const clients = () => world.processes().filter(({ command }) => /sbx exec/.test(command));
			await until(
				() => clients().length === 1,
				() => JSON.stringify(clients()),
			);
		});
	}

	test("of the stream inside a frame fails the call, though the client exits 0", async (t) => {
		const { pi, sbx } = await sandboxedPi(t, { files: { "a.txt": "line\n".repeat(1000) } });
		sbx.cut(2000);
		const result = await pi.call("read", { path: "a.txt" });
		assert.ok(result.isError);
		assert.match(result.text, /in the middle of a message/);
	});

	test("waits for the same name, and takes its new mounts", async (t) => {
		const { pi, sbx, sandbox, world } = await sandboxedPi(t, { files: { "a.txt": "same" } });
		await sandbox.remove();
		sbx.create({ name: "other" });
		await pi.untilFooter("sbx: reconnecting: box");
		assert.match(
			(await pi.call("read", { path: "a.txt" })).text,
			/not run: pi-sbx is reconnecting to sandbox box/,
		);
		sbx.create({
			mounts: [{ host: world.workspace, guest: "/moved" }],
			row: { mounts: [`${world.workspace}:/moved`] },
		});
		await pi.ready();
		assert.equal((await pi.shell("pwd")).output, "/moved\n");
		assert.equal((await pi.call("read", { path: world.path("a.txt") })).text, "same");
	});

	test("is no longer followed up after /sbx off", async (t) => {
		const { pi, sbx, sandbox, world } = await sandboxedPi(t);
		await sandbox.remove();
		await pi.untilFooter("sbx: reconnecting: box");
		await pi.command("/sbx off");
		const execs = sbx.invocations("exec").length;
		sbx.create();
		// Another Pi, which polls as often for a sandbox that never comes, shows that the time for a retry has passed.
		await world.startPi({ args: ["--sbx", "absent"] });
		const listings = sbx.invocations("ls").length;
		await until(() => sbx.invocations("ls").length >= listings + 3, "three more listings");
		assert.deepEqual([pi.footer, sbx.invocations("exec").length], [HOST_FOOTER, execs]);
	});

	test("to silence holds neither an abort nor /sbx off", async (t) => {
		const { pi, sbx, call, world } = await busyPi(t);
		sbx.set({ silent: true });
		await pi.abort();
		assert.match((await call.result).text, /aborted\. The sandbox has not confirmed/);
		await pi.command("/sbx off");
		assert.equal(await placeOf(pi), "host");
		await until(() => !world.processes().some(({ command }) => /sbx exec/.test(command)));
		assert.deepEqual(pi.notices, []);
	});

	for (const how of ["SIGKILL", "SIGTERM"] as const) {
		test(`of Pi by ${how} leaves no controller, worker or command`, async (t) => {
			const { pi, world, sandbox } = await busyPi(t, { switches: { stdinEnd: "never" } });
			await pi.kill(how);
			await until(() => sandbox.processes().length === 0 && controllerOf(world) === undefined);
		});
	}

	test("does not happen while Pi is suspended for longer than the heartbeat timeout", async (t) => {
		const { pi, world, sbx } = await sandboxedPi(t, { pi: { env: FAST_HEARTBEAT } });
		// It prints more than the pipe to Pi holds, for at least nine heartbeats.
		const flood = "for i in $(seq 36); do sleep 0.25; seq 9000; done";
		const call = pi.start("bash", {
			command: `echo started; until [ -e suspended ]; do sleep 0.05; done; ${flood}; touch finished`,
		});
		await call.untilOutput(/started/);
		signal(-pi.process.pid, "SIGSTOP");
		world.write({ suspended: "" });
		await until(() => existsSync(world.path("finished")));
		signal(-pi.process.pid, "SIGCONT");
		assert.equal((await call.result).isError, false);
		assert.equal(sbx.invocations("exec").length, 1);
	});
});

test("a reload and a new session each leave one controller and one worker", async (t) => {
	const { pi, world, sandbox } = await sandboxedPi(t);
	const inside = (await pi.shell("true")) && sandbox.processes().length;
	for (const renew of [() => pi.reload(), () => pi.newSession()]) {
		const before = controllerOf(world);
		await renew();
		assert.equal(await placeOf(await pi.ready()), "box");
		await until(
			() => !world.processes().some(({ pid }) => pid === before) && sandbox.processes().length <= inside,
		);
	}
});

test("a controller that dies before it is ever ready is reported, not restarted in a loop", async (t) => {
	const { world } = await sandboxedPi(t);
	const script = `#!/bin/sh\necho started >>${world.tmp}/starts; printf 'cannot \\033[2Jrun\\n' >&2; exit 3\n`;
	const broken = world.folder("broken", { [`pi-sbx-${process.platform}-${process.arch}`]: script });
	const pi = await world.startPi({ env: { PI_SBX_BIN_DIR: broken } });
	await pi.untilNotice(
		/controller stopped \(exit code 3\)\.\ncannot \\u\{1b\}\[2Jrun.*reinstall/s,
		"warning",
	);
	assert.equal(await placeOf(pi), "nowhere");
	assert.equal((await world.run("cat", [`${world.tmp}/starts`])).stdout, "started\n");
});

test("an interrupted command's result keeps what it had printed", async (t) => {
	const world = new World(t);
	world.sbx.create();
	const { call, ready } = await openSession(world);
	await ready();
	const onUpdate = ({ text }) => text && signal(world.sbx.invocations("exec")[0].pid);
	const { text } = await call("bash", { command: "echo begun; sleep 600" }, { onUpdate });
	assert.match(text, /^begun\n+This call was interrupted/);
});
