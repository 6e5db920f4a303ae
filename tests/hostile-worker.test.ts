// Real Pi against something that poses as the worker.
import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { describe, test } from "node:test";
import { CHUNK_BYTES, WINDOW_CHUNKS } from "../extension/generated.ts";
import * as fake from "./support/impostor.ts";
import { type Call, FAST_HEARTBEAT, sandboxedPi, until } from "./support/index.ts";
import { memoryOf } from "./support/processes.ts";
import { controllerOf, placeOf } from "./support/whereabouts.ts";

const ESCAPES = "\x1b]52;c;eA==\x07\x1b[2J\x9b2J\u202e";
const READ: Call = ["read", { path: "a" }];
const chunk = (fill = "x") => Buffer.alloc(CHUNK_BYTES, fill);
const withEachCredit = `while :; do cat /act/more; next ${fake.CREDIT}; done`;

const breaches: Record<string, fake.Act & { call?: Call; cause: RegExp }> = {
	"a frame of 4 GB": {
		answer: [Buffer.alloc(4, 0xff)],
		afterwards: "cat /dev/zero",
		cause: /a frame of 4294967295 bytes is over the limit/,
	},
	"a length of a terabyte inside a frame": { answer: [fake.data(1, 2 ** 40)], cause: /could not be decoded/ },
	"text in place of frames": { afterwards: `yes '${ESCAPES}'`, cause: /is over the limit/ },
	"an unknown id": { answer: [fake.textDone(7)], cause: /call 7, which is not open/ },
	"more chunks than its credit": {
		call: ["bash", { command: "true" }],
		more: Buffer.concat(Array(5000).fill(fake.snapshot(1, "x"))),
		afterwards: "while cat /act/more; do :; done",
		cause: /more than it had credit for/,
	},
	"credit for nothing": { answer: [fake.credit(1, 250)], cause: /credit for more than/ },
	"a result with no end": {
		more: fake.data(1, chunk()),
		afterwards: withEachCredit,
		cause: /a result over the limit/,
	},
	"a listing of millions of names": {
		call: ["ls", {}],
		more: fake.data(1, chunk("\0")),
		afterwards: withEachCredit,
		cause: /a listing over the limit/,
	},
	"another tool's reply": { answer: [fake.listingDone(1)], cause: /does not fit the call/ },
	"endless heartbeats": {
		more: fake.pong,
		afterwards: "while cat /act/more; do :; done",
		cause: /out of turn/,
	},
	"endless stderr": { afterwards: `yes '${ESCAPES}' >&2`, cause: /its stderr has no end/ },
	"escape sequences in the path of saved output": {
		call: ["bash", { command: "true" }],
		answer: [fake.snapshot(1, "x", `/tmp/${ESCAPES}`)],
		cause: /control characters/,
	},
};

async function deceivedPi(t, first: fake.Act = {}, env = {}) {
	const started = await sandboxedPi(t, {
		files: { a: "real" },
		sandbox: { files: fake.impostor(first) },
		pi: { args: ["--tools", "read,bash,ls"], env },
	});
	const { pi, sandbox } = started;
	const reconnect = async (act: fake.Act) => {
		await pi.command("/sbx off");
		await until(() => sandbox.processes().length === 0);
		sandbox.write(fake.impostor(act));
		await pi.command("/sbx on");
	};
	const unmask = () => rmSync(sandbox.hostPath("/usr/local/bin/pi-sbx-worker"));
	return { ...started, reconnect, unmask };
}

function assertInert(text: string) {
	assert.doesNotMatch(text, /[^\P{Cc}\n]|\u202e/u);
}

// The silent ones wait out a heartbeat, and use no processor meanwhile.
describe("a hostile worker", { concurrency: 3 }, () => {
	test("is given up at its first breach, and Pi stays usable", async (t) => {
		const { pi, world, sandbox, reconnect, unmask } = await deceivedPi(t);
		const controller = controllerOf(world);
		const peaks = () => [controller, pi.process.pid].map((pid) => memoryOf(pid).peak);
		const before = peaks();

		/** One warning with the cause, closed tools, and no client left. */
		const givenUp = async (earlierWarnings: number, cause: RegExp) => {
			await pi.untilFooter("sbx: failed: box");
			await until(() => pi.warnings.length > earlierWarnings);
			assert.match(pi.warnings[earlierWarnings], cause);
			assert.equal(await placeOf(pi), "nowhere");
			assert.equal(pi.warnings.length, earlierWarnings + 1);
			await until(() => !world.processes().some(({ command }) => /sbx exec/.test(command)));
		};

		for (const [name, { call = READ, cause, ...act }] of Object.entries(breaches)) {
			await t.test(name, async () => {
				const warnings = pi.warnings.length;
				await reconnect(act);
				const { text, isError } = await (await pi.ready()).call(...call);
				assert.ok(isError);
				assert.match(text, /interrupted.*broke the protocol.*may have made changes/s);
				assert.match(text, cause);
				await givenUp(warnings, cause);
			});
		}

		await t.test("a repeated id, whose first answer stands", async () => {
			const warnings = pi.warnings.length;
			await reconnect({
				answer: ["first", "second"].flatMap((text) => [fake.data(1, text), fake.textDone(1)]),
			});
			assert.equal((await (await pi.ready()).call(...READ)).text, "first");
			await givenUp(warnings, /call 1, which is not open/);
		});

		for (const [name, opening, cause] of [
			["its home", fake.ready(`/${ESCAPES}`), /control characters/],
			["its reason for not being ready", fake.notReady(ESCAPES.repeat(4000)), /\\u\{1b\}\[2J/],
		] as const) {
			await t.test(`escape sequences in ${name}`, async () => {
				const warnings = pi.warnings.length;
				await reconnect({ opening });
				await givenUp(warnings, cause);
			});
		}

		await t.test("a call that is answered for ever can be aborted", async () => {
			await reconnect({ more: fake.snapshot(1, "still here"), afterwards: withEachCredit });
			const call = (await pi.ready()).start("bash", { command: "true" });
			await until(() => call.updates().length > WINDOW_CHUNKS);
			await pi.abort();
			assert.match((await call.result).text, /aborted/);
		});

		await t.test("none of it reached the terminal, or took much memory", () => {
			for (const text of [...pi.footers, ...pi.notices.map(({ message }) => message), pi.stderr]) {
				assertInert(text);
				assert.ok(text.length < 10_000);
			}
			const [controllerGrowth, piGrowth] = peaks().map((peak, index) => peak - before[index]);
			assert.ok(controllerGrowth < 30 && piGrowth < 300, `${controllerGrowth} and ${piGrowth} MiB`);
		});

		await t.test("a real worker then serves the same Pi and controller", async () => {
			await pi.command("/sbx off");
			unmask();
			await pi.command("/sbx on");
			assert.equal((await (await pi.ready()).call(...READ)).text, "real");
			assert.equal(controllerOf(world), controller);
			assert.equal(await placeOf(pi), sandbox.name);
		});
	});

	const half = fake.data(1, "never whole").subarray(0, -4);
	const losses: Record<string, fake.Act & { cause: RegExp }> = {
		"exits inside a frame": {
			answer: [half],
			afterwards: `echo '${ESCAPES}' >&2; exit`,
			cause: /in the middle of a message/,
		},
		"falls silent": { cause: /has not answered for 6 s/ },
		"drips a frame that never ends": {
			answer: [fake.data(1, chunk()).subarray(0, 20)],
			afterwards: "while printf x; do sleep 0.2; done",
			cause: /has not answered for 6 s/,
		},
	};
	for (const [name, { cause, ...act }] of Object.entries(losses)) {
		test(`that ${name} fails its call and is replaced`, async (t) => {
			const { pi, unmask } = await deceivedPi(t, act, FAST_HEARTBEAT);
			unmask();
			const { text, isError } = await pi.call(...READ);
			assert.ok(isError);
			assert.match(text, cause);
			await pi.untilFooter("sbx: reconnecting: box", 0);
			assert.equal((await (await pi.ready()).call(...READ)).text, "real");
			assertInert(text + pi.notices.map(({ message }) => message).join());
		});
	}

	test("that dies as soon as it is ready is not restarted for ever", async (t) => {
		const { pi, sbx, sandbox } = await deceivedPi(t);
		const files = fake.impostor({});
		const path = "/usr/local/bin/pi-sbx-worker";
		await pi.command("/sbx off");
		sandbox.write({ [path]: String(files[path]).replace(`next ${fake.CALL}`, "exit") });
		const earlier = sbx.invocations("exec").length;
		await pi.command("/sbx on");
		await pi.untilNotice(/keeps being lost/, "warning");
		// The first start, and five restarts.
		assert.equal(sbx.invocations("exec").length - earlier, 6);
		assert.equal(await placeOf(pi), "nowhere");
	});
});
