// The promises that every kind of sandbox keeps, checked with one real Pi.
import assert from "node:assert/strict";
import { once } from "node:events";
import { copyFileSync, existsSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { buffer, text } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { bash, runTask, setAgents } from "../agents/index.ts";
import { startPiSbx } from "../support/command-line.ts";
import { controller, signal, until, type World, which } from "../support/index.ts";
import { ALL_TOOLS, doMainJob } from "../support/main-job.ts";
import { exchange, forward } from "../support/ports.ts";
import { allProcesses } from "../support/processes.ts";
import type { SandboxOptions } from "../support/sandbox.ts";
import { controllerOf } from "../support/whereabouts.ts";
import { serve } from "./guests.ts";
import type { Subject } from "./index.ts";

/** Its startup ends when the test writes an exit code. */
const IMAGE = {
	env: { SBX_STARTUP_DIR: "/etc/startup.d" },
	files: {
		"/usr/local/bin/sandbox-startup":
			'#!/bin/sh\nuntil [ -s /tmp/verdict ]; do sleep 0.1; done\nexit "$(cat /tmp/verdict)"\n',
	},
};
/** Among them the keys that detach from a container and those that end an ssh session. */
const AWKWARD_TEXT = "\x00\x03\x04\x10\x11\r\n~.\r~.\n\x1b[0mé".repeat(5000);
const LONG_COMMAND = "echo once >>log; sleep 601 & sleep 602";

export async function checkConformance(
	t: TestContext,
	world: World,
	kind: string,
	create: (world: World, image: SandboxOptions) => Promise<Subject>,
): Promise<void> {
	const { name, cwd, folder, guest, hasHostsNetwork, processes, cut } = await create(world, IMAGE);
	const shared = folder === world.workspace;
	const shown = shared ? name : `${name} (files not shared)`;
	const pi = await world.startPi({ args: ALL_TOOLS, env: { HOST_SECRET: "1" } });
	const sleepers = () => processes().filter(({ command }) => /^sleep 60[12]$/.test(command));
	const startLongCommand = async () => {
		const call = pi.start("bash", { command: `rm -f log; ${LONG_COMMAND}` });
		await until(() => sleepers().length === 2);
		return call;
	};
	const untilGone = async (earlier) => {
		// A virtual machine's processes are not among the host's, and their ids may coincide.
		const left = () =>
			[...allProcesses(), ...processes()].filter(
				(each) =>
					!each.zombie && earlier.some(({ pid, command }) => pid === each.pid && command === each.command),
			);
		await until(
			() => left().length === 0,
			() => `the end of ${JSON.stringify(left())}`,
		);
	};

	await pi.command(`/sbx ${name}`);
	if (guest) {
		await t.test("runs nothing until the image has started, or if that fails", async () => {
			await pi.untilFooter(/^sbx: (initializing|failed): /);
			assert.match((await pi.call("write", { path: "early", content: "" })).text, /not run.*initializing/);
			guest.write({ "/tmp/verdict": "1" });
			await pi.untilNotice(/failed to initialize/, "warning");
			assert.match((await pi.call("write", { path: "early", content: "" })).text, /not run/);
			assert.equal(existsSync(join(folder, "early")), false);
			guest.write({ "/tmp/verdict": "0" });
			await pi.command("/sbx on");
		});
	}
	await pi.ready(shown);
	const warnings = pi.warnings.length;

	await t.test("serves all seven tools", () => doMainJob(pi, folder));

	await t.test("says where it works, and has nothing of the host's", async () => {
		const { output } = await pi.shell(`pwd; printenv HOST_SECRET; ls -d ${world.agentDir} 2>/dev/null`);
		assert.equal(output, `${cwd}\n`);
		const { systemPrompt } = pi.seenByModel;
		assert.ok(systemPrompt.includes(`${JSON.stringify(name)}, in ${JSON.stringify(cwd)}`), systemPrompt);
		assert.match(systemPrompt, shared ? /Shared with the host: / : /not shared with the host/);
		assert.equal(existsSync(world.path("src")), shared);
	});

	await t.test("carries any bytes, both ways", async () => {
		await pi.call("write", { path: "awkward", content: AWKWARD_TEXT });
		assert.ok(readFileSync(join(folder, "awkward"), "utf8") === AWKWARD_TEXT);
		const { text } = await pi.call("read", { path: "awkward", limit: 1000 });
		assert.ok(text.startsWith(AWKWARD_TEXT.split("\n", 1000).join("\n")));
	});

	await t.test("forwards a port, with any bytes, until told to stop", async () => {
		copyFileSync(which("busybox"), join(folder, "busybox"));
		const server = pi.shell("./busybox nc -ll -p 8080 -e ./busybox cat");
		await until(
			async () =>
				(await pi.call("bash", { command: "grep -qs ':1F90 [0:]* 0A' /proc/net/tcp*" })).isError === false,
		);
		const port = await forward(pi, 8080);
		const sent = AWKWARD_TEXT.repeat(30);
		for (const echo of await Promise.all([exchange(port, sent), exchange(port, sent)]))
			assert.ok(echo === sent);
		await pi.command("/sbx forward stop 8080");
		await assert.rejects(exchange(port, ""), /ECONNREFUSED/);
		await pi.abortShell();
		await server;
	});

	const skip = hasHostsNetwork && "it has the host's ports already";
	await t.test("gets a port of the host, with any bytes, until that is revoked", { skip }, async () => {
		const { port } = await serve(
			world,
			createServer({ allowHalfOpen: true }, (socket) => socket.pipe(socket)),
		);
		const echo = () => pi.shell(`./busybox nc 127.0.0.1 ${port} <awkward | ./busybox cmp - awkward`);
		const allowing = pi.command(`/sbx allow --session localhost:${port}`);
		const isRemote = kind === "ssh" || kind === "k8s";
		if (isRemote) {
			const dialog = await pi.nextDialog();
			assert.match(dialog.title, RegExp(`may be on another machine.*localhost:${port}`));
			assert.match((await echo()).output, /Connection refused/);
			dialog.answer("For this session");
		}
		await allowing;
		assert.equal(pi.dialogs.length, Number(isRemote));
		assert.equal((await echo()).exitCode, 0);
		await pi.command(`/sbx revoke localhost:${port}`);
		assert.match((await echo()).output, /Connection refused/);
	});

	await t.test("ends a cancelled command with all that it started", async () => {
		const call = await startLongCommand();
		await pi.abort();
		assert.match((await call.result).text, /Command aborted$/);
		await until(() => sleepers().length === 0);
	});

	const losses = { channel: cut, controller: () => signal(controllerOf(world)) };
	for (const [what, lose] of Object.entries(losses)) {
		await t.test(`reconnects without a replay when the ${what} is lost`, async () => {
			const call = await startLongCommand();
			const [earlier, since] = [processes(), pi.footers.length];
			lose();
			assert.match((await call.result).text, /interrupted.*may have made changes/s);
			await pi.untilFooter(`sbx: reconnecting: ${name}`, since);
			await pi.ready(shown);
			assert.equal((await pi.shell("cat log")).output, "once\n");
			await untilGone(earlier);
		});
	}

	await t.test("comes back with its session", async () => {
		const file = await pi.sessionFile();
		await pi.newSession();
		await pi.switchSession(file);
		await pi.ready(shown);
		assert.equal((await pi.shell("pwd")).output, `${cwd}\n`);
		assert.deepEqual(pi.warnings.slice(warnings), []);
	});

	await t.test("leaves no process behind when Pi is killed", async () => {
		await startLongCommand();
		const earlier = [...processes(), ...world.processes()];
		await pi.kill("SIGKILL");
		await untilGone(earlier);
	});

	await t.test("runs subagents, also read-only and on a copy", async () => {
		setAgents(world, { agent: { apart: { copy: true } } });
		const other = await world.startPi({ args: ["--sbx", name], env: { HOST_SECRET: "1" } });
		await other.ready(shown);
		const look = bash("pwd; printenv HOST_SECRET; touch by-child");
		assert.match((await runTask(other, "explore", [[look]])).text, /Permission denied/);
		const { text } = await runTask(other, "apart", [[bash("echo new >by-child")]]);
		assert.match(text, /by-child[\s\S]*\+new/);
		assert.equal(existsSync(join(folder, "by-child")), false);
		assert.equal((await runTask(other, "general", [[look]])).text, `${cwd}\n`);
		await other.close();
		rmSync(join(world.agentDir, "subagents.json"));
	});

	await t.test("runs a program from the command line, with its streams apart and its signals", async () => {
		const script = 'trap "exit 7" TERM; cat; printf "[%s]" "$@" "$PWD" >&2; while sleep 0.1; do :; done';
		const child = startPiSbx(world, ["run", `--sbx=${name}`, "--", "sh", "-c", script, "sh", "", "a $b\n'"]);
		const bytes = Buffer.from(Array.from({ length: 300_000 }, (_, index) => index % 256));
		child.stdin.end(bytes);
		const [stdout, closed] = [buffer(child.stdout), once(child, "close")];
		await once(child.stderr, "readable");
		child.kill("SIGTERM");
		assert.deepEqual([await text(child.stderr), await closed], [`[][a $b\n'][${cwd}]`, [7, null]]);
		assert.ok((await stdout).equals(bytes));
	});

	await t.test("passes the doctor, and is listed", async () => {
		const env = { PI_SBX_SANDBOX: name };
		const doctor = await world.run(controller, ["doctor"], { env });
		assert.match(doctor.stdout, /round trip.*ms/);
		assert.match(doctor.stdout, shared ? /shared in both directions/ : /files are not shared/);
		assert.equal(doctor.code, 0, doctor.stdout);
		const rows = JSON.parse((await world.run(controller, ["ls", "--json"], { env })).stdout);
		assert.equal(rows.filter((row) => row.name === name && row.kind === kind).length, 1);
	});
}
