// `pi-sbx doctor`, `ls` and `worker export`, and the debug log.
import assert from "node:assert/strict";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { controller, sandboxedPi, World, worker } from "./support/index.ts";

async function doctor(world, args = [], env = {}) {
	const { code, stdout, stderr } = await world.run(controller, ["doctor", "--json", ...args], { env });
	const report = JSON.parse(stdout || stderr);
	assert.equal(code, report.ok ? 0 : 1);
	return report;
}

describe("the doctor", { concurrency: 2 }, () => {
	test("walks every step of a sound chain, says why each sandbox matches or not, and leaves nothing", async (t) => {
		const world = new World(t);
		const sandbox = world.sbx.create({ env: { TMPDIR: "/var/tmp" } });
		world.sbx.create({ name: "elsewhere", mounts: [world.folder("other")] });
		const { ok, checks } = await doctor(world);
		assert.ok(ok, JSON.stringify(checks));
		assert.deepEqual(
			checks.filter(({ status }) => status === "passed").map(({ name }) => name),
			[
				"executable",
				"version",
				"sign-in",
				"selection",
				"connection",
				"readiness",
				"self-check",
				"workspace",
				"round trip",
			],
		);
		const candidates = checks.filter(({ name }) => name === "candidate").map(({ detail }) => detail);
		assert.deepEqual(candidates.sort(), [
			`box (running) has this folder: it mounts ${world.workspace}`,
			`elsewhere (running) does not have this folder: it mounts ${world.root}/other`,
		]);
		assert.deepEqual([readdirSync(world.workspace), readdirSync(sandbox.hostPath("/var/tmp"))], [[], []]);
	});

	const failingHelper = { "/usr/local/bin/sandbox-startup": "#!/bin/sh\nexit 1\n" };
	const faults = {
		executable: [({ sbx }) => sbx.uninstall(), /Install Docker Sandboxes/],
		version: [({ sbx }) => sbx.set({ version: "v0.47.1" }), /Upgrade sbx/],
		"sign-in": [({ sbx }) => sbx.set({ signedOut: true }), /sbx login/],
		selection: [() => {}, /sbx create shell \//],
		connection: [
			({ sbx }) => sbx.create({ status: "stopped" }) && sbx.set({ startFails: true }),
			/could not start/,
		],
		readiness: [
			({ sbx }) => sbx.create({ env: { SBX_STARTUP_DIR: "/hooks" }, files: failingHelper }),
			/startup hooks/,
		],
		"self-check": [
			({ sbx }) => sbx.create({ files: { "/home/agent/.profile": "exit 0\n" } }),
			/bash -lc true/,
		],
		workspace: [
			(world) =>
				world.sbx.create({
					mounts: [{ host: world.folder("copy"), guest: world.workspace, listed: world.workspace }],
				}),
			/copy or a stale mount/,
		],
	} as const;
	for (const [step, [spoil, fix]] of Object.entries(faults)) {
		test(`names the ${step} when that is the first thing to fix`, async (t) => {
			const world = new World(t);
			spoil(world);
			const { firstFix } = await doctor(world);
			assert.equal(firstFix?.name, step, JSON.stringify(firstFix));
			assert.match(firstFix.fix, fix);
			const { stdout } = await world.run(controller, ["doctor"]);
			assert.ok(stdout.endsWith(`Fix this first (${step}): ${firstFix.fix}\n`), stdout);
		});
	}

	test("warns of a read-only workspace", async (t) => {
		const world = new World(t);
		world.sbx.create({ mounts: [{ host: world.workspace, readOnly: true }] });
		const { ok, checks } = await doctor(world);
		assert.deepEqual([ok, checks.find(({ name }) => name === "workspace").status], [true, "warning"]);
	});

	test("examines the built-in sandbox with no sbx", async (t) => {
		const { ok, checks } = await doctor(new World(t, { sbx: false }), ["local"]);
		assert.deepEqual([ok, checks.at(-1).name], [true, "round trip"], JSON.stringify(checks));
	});

	test("runs as /sbx doctor, and leaves the session's connection alone", async (t) => {
		const { pi } = await sandboxedPi(t);
		const footers = pi.footers.length;
		await pi.command("/sbx doctor");
		await pi.untilNotice(/round trip.*tools will work/s, "info");
		assert.deepEqual([(await pi.shell("hostname")).output, pi.footers.length], ["box\n", footers]);
	});
});

test("ls lists the candidates, and with --all the others", async (t) => {
	const world = new World(t);
	world.sbx.create({ name: "a", status: "stopped" });
	world.sbx.create({ name: "b" });
	world.sbx.create({ name: "c", mounts: [world.folder("odd\x1b[2J")] });
	const listed = async (...args) =>
		JSON.parse((await world.run(controller, ["ls", "--json", ...args])).stdout)
			.filter(({ kind }) => kind === "sbx")
			.map(({ name, status, candidate }) => `${name} ${status} ${candidate}`);
	assert.deepEqual(await listed(), ["b running true", "a stopped true"]);
	assert.deepEqual((await listed("--all")).at(-1), "c running false");
	const { stdout } = await world.run(controller, ["ls", "--all"]);
	assert.match(stdout, /^NAME +STATUS +MOUNTS\nb +running +\/.*odd\\u\{1b\}\[2J\n/s);

	world.sbx.set({ signedOut: true });
	const { code, stderr } = await world.run(controller, ["ls"]);
	assert.equal(code, 1);
	assert.match(stderr, /Not authenticated.*sbx login/s);
});

test("worker export writes the very worker, ready to run, and explains a bad request", async (t) => {
	const world = new World(t);
	const exporting = (...args) => world.run(controller, ["worker", "export", ...args]);
	assert.equal((await exporting()).code, 0);
	assert.ok(readFileSync(world.path("pi-sbx-worker")).equals(readFileSync(worker)));
	assert.match((await world.run("./pi-sbx-worker", ["--version"])).stdout, /^pi-sbx-worker \d/);
	assert.match((await exporting("--arch", "riscv64")).stderr, /riscv64.*x86_64.*aarch64/s);
	assert.match((await exporting("missing/worker")).stderr, /cannot be written.*folder that you can write/);
	assert.deepEqual(readdirSync(world.workspace), ["pi-sbx-worker"]);
});

test("both programs describe their commands, and have the package's version", async (t) => {
	const world = new World(t);
	const { version } = JSON.parse(readFileSync(join(import.meta.dirname, "../package.json"), "utf8"));
	for (const [program, commands] of [
		[controller, /\n {2}ls .*\n {2}doctor .*\n {2}worker .*PI_SBX_LOG/s],
		[worker, /\n {2}self-check /],
	] as const) {
		assert.match((await world.run(program, ["--help"])).stdout, commands);
		assert.equal((await world.run(program, ["--version"])).stdout.split(/\s/)[1], version);
	}
});

test("the debug log has states and calls, and no path, command, content or variable", async (t) => {
	const env = { PI_SBX_LOG: "1", TOKEN: "secret-variable" };
	const { pi, world } = await sandboxedPi(t, { pi: { env }, switches: { stderr: "WARN secret-warning" } });
	await pi.call("write", { path: "secret-name", content: "secret-content" });
	await pi.calls(["bash", { command: "cat secret-name" }], ["read", { path: "secret-missing" }]);
	await pi.command(`/sbx unix:${world.path("secret-socket")}`);
	await pi.untilNotice(/secret-socket/);
	await pi.close();
	const path = join(world.agentDir, "pi-sbx/debug.log");
	const log = readFileSync(path, "utf8");
	assert.match(log, /phase=Ready.*tool="write" sent_bytes=14 failed=false.*tool="read" .*failed=true/s);
	assert.doesNotMatch(log, /secret/);
	assert.equal(statSync(path).mode & 0o777, 0o600);
});
