// One channel over an External Sandbox server's processes: its caps, its faults, and the guest's commands.
import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { buffer } from "node:stream/consumers";
import { describe, test } from "node:test";
import { assertDoctor } from "./kinds/doctor.ts";
import { machineOf } from "./kinds/external/guest.ts";
import { MOUNT_POINT, startExternal } from "./kinds/external/index.ts";
import { createGuest } from "./kinds/guests.ts";
import { startPiSbx } from "./support/command-line.ts";
import { GUEST_HOME, signal, until, World } from "./support/index.ts";
import { isRunning } from "./support/whereabouts.ts";

const MIB = 1 << 20;
/** More than one reader carries. */
const FLOOD = `head -c ${16 * MIB} /dev/zero | tr '\\0' x | fold -w 99`;
const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");
const readers = (server) => server.started.filter(({ argv }) => argv[1] === "reader");

async function connected(t, image = {}, options = {}) {
	const world = new World(t);
	const external = await startExternal(world, image, options);
	const pi = await (await world.startPi({ args: ["--sbx", external.url] })).ready(external.url);
	return { world, pi, ...external };
}

describe("the channel", { concurrency: 2 }, () => {
	test("carries 50 MiB each way, byte for byte", async (t) => {
		const world = new World(t);
		const { url, server } = await startExternal(world, { image: "busybox" });
		const child = startPiSbx(world, ["run", "--sbx", url, "--", "cat"]);
		const bytes = randomBytes(50 * MIB);
		child.stdin.end(bytes);
		const [echo, [code]] = await Promise.all([buffer(child.stdout), once(child, "close")]);
		assert.deepEqual([digest(echo), code], [digest(bytes), 0]);
		await until(() => server.running.size === 0);
		assert.deepEqual(
			server.started.map(({ exitCode }) => exitCode),
			[0, 0, 0, 0, 0],
		);
	});

	test("outlasts the cap with a command running, the worker's file gone, and the server full", async (t) => {
		let refusals = 0;
		const onStart = () => {
			if (refusals-- > 0) throw new Error("Too many concurrent processes");
		};
		const { pi, guest, server } = await connected(t, { env: { API_TOKEN: "placeholder" } }, { onStart });
		const call = pi.start("bash", { command: "until [ -e /tmp/go ]; do sleep 0.1; done; echo $API_TOKEN" });
		await until(() => isRunning(guest, "sleep 0.1"));
		const footers = pi.footers.length;
		refusals = 3;
		const { exitCode } = await pi.shell(`rm -r ${GUEST_HOME}/.cache; ${FLOOD}; touch /tmp/go`);
		assert.deepEqual([exitCode, (await call.result).text], [0, "placeholder\n"]);
		assert.deepEqual([readers(server).length, refusals, pi.footers.length], [2, -1, footers]);
	});

	test("cannot be opened by a command, even while a reader is awaited", async (t) => {
		let held = null;
		const { pi, guest, server } = await connected(t, {}, { onStart: (start) => held?.(start) });
		const { stdout } = await guest.sh(
			`find /tmp /var/tmp /dev/shm ~ -type p -o -type s
			for each in $(grep -las 'serve.--reader[s]\\|reade[r].pi-sbx' /proc/[0-9]*/cmdline); do
				echo process
				readlink \${each%cmdline}fd/* | grep -vx /dev/null
			done 2>/dev/null`,
		);
		// The worker, its fork server, a keeper or more, the holder of its program, and the reader.
		assert.match(stdout, /^(process\n){4,}$/);

		const attempt = Promise.withResolvers();
		held = async ({ argv }) => {
			// All that a command can see of a reader, with a guess at the token.
			attempt.resolve(await guest.sh(`printf %032d 0 | ${argv.join(" ")}`));
		};
		assert.equal((await pi.shell(FLOOD)).exitCode, 0);
		const { code, stdout: stolen, stderr } = await attempt.promise;
		assert.deepEqual([code, stolen, readers(server).length], [1, "", 2]);
		assert.match(stderr, /did not take this reader/);
	});

	test("writes again to a process that is still starting", async (t) => {
		const { pi, server } = await connected(t, {}, { startingWrites: 2 });
		assert.equal((await pi.shell("echo here")).output, "here\n");
		assert.equal(server.started.length, 2);
	});

	test("is lost with its reader, and comes back", async (t) => {
		const { pi, guest, url } = await connected(t);
		const since = pi.footers.length;
		signal(guest.processes().find(({ command }) => command.includes(" reader ")).pid);
		await pi.untilNotice(/carries the worker's output from \S+ was lost/);
		await pi.untilFooter(`sbx: reconnecting: ${url}`, since);
		assert.equal((await (await pi.ready(url)).shell("echo back")).output, "back\n");
	});

	test("comes back to a restarted server's new guest, and replays nothing", async (t) => {
		const { world, pi, guest, server, url } = await connected(t);
		const call = pi.start("bash", { command: "echo once >>log; sleep 600" });
		await until(() => isRunning(guest, "sleep 600"));
		await server.stop();
		assert.match((await call.result).text, /interrupted. The server at \S+ has closed the connection/);
		assert.match(
			(await pi.call("bash", { command: "echo early >>log" })).text,
			/not run.*No server listens/s,
		);
		server.machine = machineOf(
			createGuest(world, { mounts: [{ host: world.workspace, guest: MOUNT_POINT }] }),
		);
		await server.start();
		assert.equal((await (await pi.ready(url)).shell("cat log")).output, "once\n");
	});

	test("is ended by output that the server has lost or damaged", async (t) => {
		let damage = null;
		const onMessage = (message) => {
			const change = message.method === "process/output" && damage;
			if (change) damage = null;
			return change ? change(message) : undefined;
		};
		const { pi, url } = await connected(t, {}, { onMessage });
		const changed = (params) => (message) => ({ ...message, params: { ...message.params, ...params } });
		for (const [change, cause] of [
			[(message) => [message, message], /missing or out of order/],
			[changed({ seq: 1e6 }), /missing or out of order/],
			[changed({ chunk: "A" }), /Invalid input length/],
			[changed({ processId: "77" }), /unknown process/],
			[() => "{", /EOF while parsing/],
			[() => Buffer.from("{}"), /not text/],
			[() => `"${"x".repeat(12 * MIB)}"`, /too long/],
		]) {
			const call = pi.start("bash", { command: "echo started; while sleep 0.1; do echo more; done" });
			await call.untilOutput(/started/);
			const since = pi.footers.length;
			damage = change;
			const { text } = await call.result;
			assert.match(text, /interrupted.*did not answer as its protocol says/s);
			assert.match(text, cause);
			await pi.untilFooter(`sbx: reconnecting: ${url}`, since);
			await pi.ready(url);
		}
	});
});

test("a server that is full says so, and keeps no process of ours", async (t) => {
	const world = new World(t);
	const { url, server } = await startExternal(world);
	for (const processes of [0, 1]) {
		server.limits.processes = processes;
		await assertDoctor(
			world,
			url,
			1,
			/would not start a process, as happens when it is full.*End another client/s,
		);
		await until(() => server.running.size === 0);
	}
	Object.assign(server.limits, { processes: 2, connections: 0 });
	await assertDoctor(world, url, 1, /is full: it takes no more connections.*End another client/s);
	server.limits.connections = 1;
	await assertDoctor(world, url, 0, /round trip/);
});
