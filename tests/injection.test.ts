// How the worker gets into a sandbox, and over what channels.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { basename, dirname } from "node:path";
import { describe, test } from "node:test";
import { NO_ROOM_FOR_A_WORKER as NO_ROOM } from "./support/image.ts";
import { GUEST_HOME, sandboxedPi, startingPi, until, World, worker } from "./support/index.ts";

const CACHE = `${GUEST_HOME}/.cache/pi-sbx`;
const IN_IMAGE = "/usr/local/bin/pi-sbx-worker";
const workerBytes = readFileSync(worker);
const protocol = /\(protocol \d+\)/.exec(execFileSync(worker, ["--version"], { encoding: "utf8" }))[0];

/** Shows that commands work, and returns the guest path of the worker that runs them. */
async function servingWorker(pi, sandbox) {
	assert.equal((await pi.call("bash", { command: "echo $((6 * 7))" })).text, "42\n");
	const paths = sandbox.processes().flatMap(({ command }) => /^(\S+) serve$/.exec(command)?.[1] ?? []);
	assert.equal(new Set(paths).size, 1, JSON.stringify(sandbox.processes()));
	return paths[0];
}

/** An image whose worker claims this version, and otherwise is the real one at another path. */
function imageWithWorker(version) {
	const script = `#!/bin/sh\n[ "$1" = --version ] && exec echo 'pi-sbx-worker ${version}'\nexec /opt/old "$@"\n`;
	return { files: { [IN_IMAGE]: script }, binds: { "/opt/old": worker } };
}

async function assertRefused(pi, cause) {
	await pi.untilNotice(cause, "warning");
	await pi.untilFooter("sbx: failed: box");
	assert.match((await pi.call("bash", { command: "true" })).text, cause);
	assert.equal(pi.warnings.length, 1);
}

describe("the worker's copy", { concurrency: 2 }, () => {
	test("is cached in the home, reused, and replaced when it is damaged", async (t) => {
		const { world, sandbox, pi } = await sandboxedPi(t);
		const path = await servingWorker(pi, sandbox);
		assert.equal(dirname(path), CACHE);
		const copy = sandbox.hostPath(path);
		const written = () => statSync(copy, { bigint: true }).mtimeNs;
		const restart = async (change) => {
			await pi.command("/sbx off");
			await sandbox.stop();
			change?.();
			await pi.command("/sbx on");
			await servingWorker(await pi.ready(), sandbox);
			assert.ok(readFileSync(copy).equals(workerBytes));
			assert.deepEqual(readdirSync(dirname(copy)), [basename(copy)]);
		};

		const first = written();
		await restart();
		assert.equal(written(), first);

		await restart(() => writeFileSync(copy, workerBytes.subarray(0, workerBytes.length >> 1)));
		// This one still starts.
		await restart(() => writeFileSync(copy, Buffer.concat([workerBytes, Buffer.from([1])])));
		// What a crash leaves. A shell takes them for scripts.
		await restart(() => writeFileSync(copy, ""));
		await restart(() => writeFileSync(copy, Buffer.alloc(workerBytes.length)));
		assert.equal(world.sbx.invocations("exec").length, 6);
	});

	test("serves two Pis that send it at once", async (t) => {
		const { world, sbx, sandbox, pi } = await startingPi(t, { switches: { execHangs: true } });
		const other = await world.startPi();
		await until(() => sbx.invocations("exec").length === 2);
		sbx.set({ execHangs: false, delayMs: 20 });
		await Promise.all([pi.ready(), other.ready()]);
		const path = await servingWorker(pi, sandbox);
		assert.equal(await servingWorker(other, sandbox), path);
		assert.deepEqual(readdirSync(sandbox.hostPath(CACHE)), [basename(path)]);
	});

	test("is not left half written by a cut transfer", async (t) => {
		const world = new World(t);
		const sandbox = world.sbx.create();
		world.sbx.cut(workerBytes.length >> 3, "stdin");
		const pi = await world.startPi();
		await pi.untilNotice(/box/, "warning");
		await pi.command("/sbx on");
		const path = await servingWorker(await pi.ready(), sandbox);
		assert.ok(readFileSync(sandbox.hostPath(path)).equals(workerBytes));
		await until(() => readdirSync(sandbox.hostPath(CACHE)).length === 1, "the partial copy to go");
	});

	for (const image of ["host", "busybox"]) {
		test(`passes over read-only, noexec and full folders in the ${image} image`, async (t) => {
			const folders = { ...NO_ROOM, "/dev/shm": "writable" };
			const { sbx, sandbox, pi } = await sandboxedPi(t, { sandbox: { image, folders } });
			assert.match(await servingWorker(pi, sandbox), /^\/dev\/shm\//);
			assert.equal((await sandbox.sh("find /tmp /var/tmp -type f")).stdout, "");
			assert.equal(sbx.invocations("exec").length, 1);
		});
	}

	test("needs no home", async (t) => {
		const { sandbox, pi } = await sandboxedPi(t, { sandbox: { env: { HOME: undefined } } });
		assert.ok((await servingWorker(pi, sandbox)).startsWith("/"));
	});

	test("never goes into the workspace, even by a link", async (t) => {
		const world = new World(t);
		const sandbox = world.sbx.create({
			env: { TMPDIR: world.workspace },
			files: { [`${GUEST_HOME}/.cache`]: { link: world.workspace } },
		});
		const pi = await (await world.startPi()).ready();
		assert.match(await servingWorker(pi, sandbox), /^\/tmp\/[^/]+\/[^/]+$/);
		assert.deepEqual(readdirSync(world.workspace), []);
	});

	test("with nowhere to go, gets one error that says how to put it in the image", async (t) => {
		const { world, pi } = await startingPi(t, { sandbox: { folders: NO_ROOM } });
		await assertRefused(pi, /no folder where the worker can be stored.*pi-sbx worker export/s);
		assert.deepEqual(readdirSync(world.workspace), []);
	});

	test("does not exist for riscv64, which the refusal names", async (t) => {
		const uname = '#!/bin/sh\n/bin/uname "$@" | sed -E "s/x86_64|aarch64/riscv64/g"\n';
		const { pi } = await startingPi(t, { sandbox: { files: { "/usr/local/bin/uname": uname } } });
		await assertRefused(pi, /riscv64.*x86_64 or aarch64/s);
	});
});

describe("an image's own worker", { concurrency: 2 }, () => {
	test("serves if it has this version, and nothing is sent", async (t) => {
		const { sandbox, pi } = await sandboxedPi(t, { sandbox: { binds: { [IN_IMAGE]: worker } } });
		assert.equal(await servingWorker(pi, sandbox), IN_IMAGE);
		assert.ok(!existsSync(sandbox.hostPath(CACHE)));
	});

	test("is passed over without a word if it has another", async (t) => {
		const { sandbox, pi } = await sandboxedPi(t, { sandbox: imageWithWorker(`0.0.1 ${protocol}`) });
		assert.equal(dirname(await servingWorker(pi, sandbox)), CACHE);
		assert.deepEqual(pi.warnings, []);
	});

	test("of another version is the last resort if it has this protocol", async (t) => {
		const image = { ...imageWithWorker(`0.0.1 ${protocol}`), folders: NO_ROOM };
		const { sandbox, pi } = await sandboxedPi(t, { sandbox: image });
		assert.equal(await servingWorker(pi, sandbox), "/opt/old");
	});

	test("of another protocol is never used", async (t) => {
		const image = { ...imageWithWorker("9.0.0 (protocol 9999)"), folders: NO_ROOM };
		await assertRefused((await startingPi(t, { sandbox: image })).pi, /pi-sbx worker export/);
	});
});

describe("the channel", { concurrency: 2 }, () => {
	test("may deliver single bytes and never end stdin", async (t) => {
		const switches = { singleBytes: true, stdinEnd: "never" };
		// A stopped sandbox has a minute to start, which the worker's four million bytes need on a busy machine.
		const { sandbox, pi } = await sandboxedPi(t, {
			sandbox: { image: "busybox", status: "stopped" },
			switches,
		});
		assert.ok(readFileSync(sandbox.hostPath(await servingWorker(pi, sandbox))).equals(workerBytes));
	});

	test("may start with a banner that has no newline, and warnings on stderr", async (t) => {
		const switches = {
			banner: "\x1b[1mWelcome\x1b[0m\r\n@@ to the sandbox",
			stderr: "WARN an update is available",
		};
		const { sandbox, pi } = await sandboxedPi(t, { switches });
		await servingWorker(pi, sandbox);
	});

	test("survives a profile that prints a banner and reads stdin", async (t) => {
		const files = {
			"/etc/profile.d/noisy.sh": "printf 'Welcome'; read -r answer; export FROM_PROFILE=yes\n",
		};
		const { pi } = await sandboxedPi(t, { sandbox: { files } });
		assert.equal((await pi.call("bash", { command: "echo $FROM_PROFILE" })).text, "yes\n");
	});

	test("starts a stopped sandbox", async (t) => {
		const { sandbox, pi } = await sandboxedPi(t, { sandbox: { status: "stopped" } });
		await servingWorker(pi, sandbox);
		assert.deepEqual(pi.warnings, []);
	});

	test("to a sandbox that cannot start gives one warning with sbx's own text", async (t) => {
		const { pi } = await startingPi(t, { sandbox: { status: "stopped" }, switches: { startFails: true } });
		await assertRefused(pi, /failed to start sandbox: the virtual machine did not boot/);
	});

	test("fails a call whose result is cut inside a frame, though the client exits 0", async (t) => {
		const { sbx, pi } = await sandboxedPi(t, { files: { "big.txt": "a line of text\n".repeat(1500) } });
		sbx.cut(10_000);
		const { isError, text } = await pi.call("read", { path: "big.txt" });
		assert.equal(isError, true);
		assert.doesNotMatch(text, /a line of text/);
	});
});
