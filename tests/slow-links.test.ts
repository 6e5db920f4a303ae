// Sending the worker over a link that is slow, stalls, or is cut.
import assert from "node:assert/strict";
import { existsSync, readdirSync, statSync } from "node:fs";
import { describe, test } from "node:test";
import { GUEST_HOME, signal, startingPi, until, World, worker } from "./support/index.ts";

const CACHE = `${GUEST_HOME}/.cache/pi-sbx`;
const WORKER_BYTES = statSync(worker).size;
/** The compressed worker then takes about twice the time that `START` gives. */
const SLOW = { bytesPerSecond: Math.round(WORKER_BYTES / 25), delayMs: 50 };
const START = { env: { PI_SBX_TIMINGS: "start=5000" } };
const PROGRESS = /^sbx: connecting: box \(sending the worker, (\d+)%\)$/;

const stored = (sandbox) => (existsSync(sandbox.hostPath(CACHE)) ? readdirSync(sandbox.hostPath(CACHE)) : []);
const parts = (sandbox) => stored(sandbox).filter((name) => name.startsWith("part-"));

describe("a slow link", { concurrency: 4 }, () => {
	for (const image of ["host", "busybox"] as const) {
		test(`outlasts the time for a start, with progress in the footer, in the ${image} image`, async (t) => {
			const { pi, sandbox } = await startingPi(t, { sandbox: { image }, switches: SLOW, pi: START });
			await pi.ready();
			const shown = pi.footers.flatMap((footer) => PROGRESS.exec(footer)?.[1] ?? []).map(Number);
			assert.ok(shown.length > 2, pi.footers.join("\n"));
			assert.deepEqual(
				shown,
				shown.toSorted((a, b) => a - b),
			);
			assert.equal((await pi.shell("echo here")).output, "here\n");
			assert.deepEqual([parts(sandbox), pi.warnings], [[], []]);
			assert.deepEqual(
				sandbox.processes().filter(({ command, zombie }) => zombie || /sleep/.test(command)),
				[],
			);
		});
	}

	test("is not taken for a stalled one while a full folder discards the worker", async (t) => {
		const sandbox = { folders: { [GUEST_HOME]: "full" } };
		const { sbx, pi } = await startingPi(t, { sandbox, switches: SLOW, pi: START });
		// Only the second folder has anything to report.
		await pi.untilFooter(/sending the worker, [1-9]|failed/);
		sbx.set({ bytesPerSecond: 0 });
		await pi.ready();
	});

	test("of 64 kbit/s shows its progress each second", async (t) => {
		const { pi } = await startingPi(t, { switches: { bytesPerSecond: 8000 }, pi: START });
		await until(
			() => pi.footers.filter((footer) => PROGRESS.test(footer)).length > 6 || pi.warnings.length > 0,
		);
		assert.deepEqual(pi.warnings, []);
	});

	test("is not blamed for a worker that hangs once it has arrived", async (t) => {
		const sandbox = { files: { "/usr/local/bin/chmod": "#!/bin/sh\nexec sleep 600\n" } };
		const { pi } = await startingPi(t, { sandbox, pi: START });
		await pi.untilNotice(/The worker in box did not start within 5 s/, "warning");
	});

	test("that stalls is named as the cause", async (t) => {
		const { sbx, pi } = await startingPi(t, { switches: SLOW, pi: START });
		await pi.untilFooter(PROGRESS);
		sbx.set({ silent: true });
		await pi.untilNotice(/Sending the worker to box has stalled: nothing more arrived for 5 s/, "warning");
		await pi.untilFooter("sbx: failed: box");
	});

	test("is given up at the limit, with the way around it", async (t) => {
		const { pi } = await startingPi(t, { switches: SLOW, pi: { env: { PI_SBX_TIMINGS: "upload=500" } } });
		await pi.untilNotice(/has taken over 0.5 s, which is the limit.*pi-sbx worker export/, "warning");
	});

	for (const [how, stdinEnd] of [
		["kills its shell", "always"],
		["leaves its shell waiting", "never"],
	] as const) {
		test(`leaves no part for good when a cut ${how}`, async (t) => {
			const { sbx, sandbox, pi } = await startingPi(t, { switches: { ...SLOW, stdinEnd } });
			await pi.untilFooter(PROGRESS);
			if (stdinEnd === "always") await sandbox.stop();
			else signal(sbx.invocations("exec")[0].pid);
			await pi.untilFooter("sbx: failed: box");
			const [left] = parts(sandbox);
			assert.ok(left);
			await pi.command("/sbx on");
			// Its room may be needed for this very upload.
			if (stdinEnd === "always")
				await until(() => !parts(sandbox).includes(left) && parts(sandbox).length > 0);
			sbx.set({ bytesPerSecond: 0 });
			await pi.ready();
			assert.match(stored(sandbox).join(), /^worker-\w+$/);
		});
	}
});

describe("the worker travels", { concurrency: 2 }, () => {
	/** Records the size of what it is asked for, and is otherwise the real one. */
	const HEAD = { "/usr/local/bin/head": '#!/bin/sh\necho "$2" >>/tmp/sizes\nexec /usr/bin/head "$@"\n' };
	const sentBytes = async (t, files = {}) => {
		const world = new World(t);
		const sandbox = world.sbx.create({ files: { ...HEAD, ...files } });
		await (await world.startPi()).ready();
		return Number(sandbox.read("/tmp/sizes"));
	};

	test("compressed", async (t) => assert.ok((await sentBytes(t)) < WORKER_BYTES / 1.9));

	test("beside another build's, which is under way", async (t) => {
		const world = new World(t);
		// Process 1 stands for that one's shell.
		const files = {
			[`${CACHE}/part-other-1-live`]: "",
			[`${CACHE}/part-other-99999-dead`]: "",
			[`${CACHE}/part-AbCdEf`]: "",
		};
		const sandbox = world.sbx.create({ files });
		await (await world.startPi()).ready();
		assert.deepEqual(parts(sandbox), ["part-other-1-live"]);
	});

	test("whole where gzip does not work", async (t) => {
		assert.equal(await sentBytes(t, { "/usr/local/bin/gzip": "#!/bin/sh\nexit 127\n" }), WORKER_BYTES);
	});
});
