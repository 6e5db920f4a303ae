// The other tests prove nothing unless the stand-in really does what they switch on.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { describe, test } from "node:test";
import { signal, until, World } from "./support/index.ts";
import { allProcesses } from "./support/processes.ts";

function setUp(t, options = {}) {
	const world = new World(t, { files: { "a.txt": "one\n" } });
	return { world, sbx: world.sbx, sandbox: world.sbx.create(options) };
}

/** An open exec, once its script has printed something. */
async function open(world, script) {
	const client = spawn("sbx", ["exec", "-i", "box", "sh", "-c", `echo up; ${script}`], { env: world.env });
	await once(client.stdout, "data");
	return client;
}

describe("the sbx stand-in", { concurrency: 4 }, () => {
	test("runs a command as agent in the workspace, apart from the host", async (t) => {
		const { world } = setUp(t);
		const script = `id -un; pwd; cat - a.txt; echo "[$TMPDIR]"; ls ${world.home} >&2; touch /usr/x; exit 7`;
		const result = await world.run("sbx", ["exec", "-i", "box", "sh", "-c", script], { input: "in\n" });
		assert.equal(result.stdout, `agent\n${world.workspace}\nin\none\n[]\n`);
		assert.match(result.stderr, /No such file.*Read-only/s);
		assert.equal(result.code, 7);
		assert.equal(world.sbx.invocations("exec").length, 1);
	});

	test("keeps files and processes between execs, and only files over a stop", async (t) => {
		const { world, sandbox } = setUp(t, { image: "busybox", status: "stopped" });
		const status = async () => JSON.parse((await world.run("sbx", ["ls", "--json"])).stdout)[0].status;
		assert.equal(await status(), "stopped");
		await sandbox.sh("echo kept > ~/f; sleep 600 >/dev/null 2>&1 & echo $! > /tmp/pid");
		assert.equal((await sandbox.sh("bash -c 'kill -0 $(cat /tmp/pid)'")).code, 0);
		assert.equal(await status(), "running");
		assert.equal(sandbox.processes().length, 1);
		await sandbox.stop();
		assert.deepEqual(sandbox.processes(), []);
		assert.equal((await sandbox.sh("cat ~/f")).stdout, "kept\n");
	});

	test("stops a sandbox that has been idle", async (t) => {
		const { sbx, sandbox } = setUp(t, { idleStopMs: 1000 });
		await sandbox.sh("true");
		await until(async () => (await sbx.run(["ls", "--json"])).stdout.includes('"stopped"'));
	});

	for (const [stdinEnd, left] of [
		["always", "sleep 600"],
		["unlessKilled", "cat"],
	]) {
		test(`leaves \`${left}\` running after a killed client when stdin ends ${stdinEnd}`, async (t) => {
			const { world, sbx, sandbox } = setUp(t);
			sbx.set({ stdinEnd });
			assert.equal((await sandbox.sh("cat", "ends")).stdout, "ends");
			const client = await open(world, "cat; sleep 600");
			signal(client.pid);
			await once(client, "close");
			await sandbox.sh("sleep 0.1");
			await until(() => sandbox.processes().some(({ command }) => command === left));
		});
	}

	test("holds a silent channel's bytes, then cuts it and exits 0", async (t) => {
		const { world, sbx } = setUp(t);
		const client = await open(world, "tee got");
		sbx.set({ silent: true });
		client.stdin.write("abcdef");
		await world.run("sleep", ["0.2"]);
		assert.equal(existsSync(world.path("got")) ? world.read("got") : "", "");
		sbx.cut(2);
		sbx.set({ silent: false, singleBytes: true, delayMs: 1 });
		const [output, [code]] = await Promise.all([client.stdout.toArray(), once(client, "close")]);
		assert.deepEqual([output.join(""), code], ["ab", 0]);
	});

	test("has read-only, noexec and full folders", async (t) => {
		const folders = { "/home/agent": "readOnly", "/tmp": "noexec", "/var/tmp": "full" };
		const { sandbox } = setUp(t, { folders });
		const { stdout, stderr } = await sandbox.sh(
			"touch ~/x; cp /bin/true /tmp && /tmp/true; cp /bin/true /var/tmp; grep CapEff /proc/self/status",
		);
		assert.match(stderr, /Read-only.*Permission denied.*No space/s);
		assert.match(stdout, /CapEff:\s0+\n/);
	});

	test("plays sbx.exe, with a mount at another guest path", async (t) => {
		const world = new World(t, { sbx: false });
		world.sbx.create({ mounts: [{ host: world.workspace, guest: "/c/p", listed: "C:\\p" }] });
		world.sbx.install("sbx.exe");
		world.sbx.installWslpath();
		assert.match((await world.run("sbx.exe", ["ls", "--json"])).stdout, /"C:\\\\p"\r\n/);
		assert.equal((await world.run("wslpath", ["-u", "C:\\p"])).stdout, `${world.workspace}\n`);
		assert.equal((await world.run("sbx.exe", ["exec", "box", "pwd"])).stdout, "/c/p\n");
	});

	test("gives a clone its own workspace", async (t) => {
		const { sandbox } = setUp(t, { clone: true });
		assert.equal((await sandbox.sh("ls; cat /run/sandbox/source/a.txt")).stdout, "one\n");
	});

	test("fails as sbx does", async (t) => {
		const { sbx } = setUp(t, { status: "stopped" });
		assert.match((await sbx.run(["exec", "other", "true"])).stderr, /sandbox 'other' not found/);
		sbx.set({ startFails: true });
		assert.match((await sbx.run(["exec", "box", "true"])).stderr, /failed to start sandbox:/);
		sbx.set({ startFails: false });
		assert.equal((await sbx.run(["exec", "box", "absent"])).code, 127);
		sbx.set({ signedOut: true });
		assert.match((await sbx.run(["ls", "--json"])).stderr, /^ERROR: Not authenticated/);
	});

	test("does not outlive a test that is killed", async (t) => {
		const outer = new World(t);
		const script = `
			const { World } = await import(${JSON.stringify(import.meta.resolve("./support/index.ts"))});
			const sandbox = new World().sbx.create();
			await sandbox.sh("sleep 600 >/dev/null 2>&1 &");
			console.log(sandbox.processes()[0].pid);
			process.kill(process.pid, "SIGKILL");`;
		const { stdout } = await outer.run(process.execPath, ["--input-type=module", "--eval", script]);
		assert.match(stdout, /^\d+\n$/);
		await until(() => !allProcesses().some(({ pid }) => pid === Number(stdout)));
	});
});
