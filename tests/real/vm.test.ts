// Pi against a virtual machine whose workspace is on real virtiofs, the kind of mount that sbx uses.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync } from "node:fs";
import { after, before, test } from "node:test";
import { answering, tree, workOnCopy } from "../history/index.ts";
import { succeeds } from "../local/index.ts";
import { edit, read, write } from "../parity/case.ts";
import { assertSame } from "../parity/compare.ts";
import { openTwins } from "../parity/twins.ts";
import { until } from "../support/index.ts";
import { ALL_TOOLS, doMainJob } from "../support/main-job.ts";
import { openSession } from "../support/session.ts";
import { mixChangesAndCalls } from "./vm/host-changes.ts";
import { CACHES, debianProgram, Machine } from "./vm/machine.ts";
import { createSandbox, worldIn } from "./vm/sandbox.ts";
import { LOOK, STALE_CASES, TREE } from "./vm/stale-cases.ts";

const SEED = process.env.PI_SBX_VM_SEED ?? "1";
const STEPS = Number(process.env.PI_SBX_VM_STEPS ?? 120);

const machine = new Machine();
before(() => machine.start());
after(() => machine.stop());

async function sessionOn(t, cache, files = {}, options = {}) {
	const world = worldIn(t, machine, cache);
	world.write(files);
	createSandbox(machine, cache, world, options);
	const { call, ready } = await openSession(world);
	await ready();
	return { world, call };
}

for (const cache of CACHES) {
	test(`a model fixes a bug with all seven tools, with cache=${cache}`, async (t) => {
		const world = worldIn(t, machine, cache);
		createSandbox(machine, cache, world);
		const pi = await (await world.startPi({ args: ALL_TOOLS })).ready();
		await doMainJob(pi, world.workspace);
		assert.equal((await pi.shell("id -u; findmnt -no FSTYPE .")).output, "1000\nvirtiofs\n");
		assert.deepEqual(pi.warnings, []);
	});

	test(`no save is lost among the host's changes, with cache=${cache}`, async (t) => {
		const { world, call } = await sessionOn(t, cache);
		await mixChangesAndCalls(call, world.workspace, SEED, STEPS);
	});
}

test("a turn is undone on the host, and the guest sees that through its cache", async (t) => {
	const world = worldIn(t, machine, "always");
	world.write({ "src/a.txt": "one\n", "b.txt": "two\n" });
	createSandbox(machine, "always", world);
	const [pi, before] = [await (await world.startPi()).ready(), tree(world.workspace)];
	await succeeds(pi, "rm -r src && echo changed >b.txt && cat b.txt");
	await answering(pi, "/sbx undo", true);
	assert.deepEqual(tree(world.workspace), before);
	assert.equal((await pi.call("read", { path: "b.txt" })).text, "two\n");
	assert.equal((await pi.call("read", { path: "src/a.txt" })).text, "one\n");
});

test("a private copy lies on the guest's own disk", async (t) => {
	const world = worldIn(t, machine, "auto");
	createSandbox(machine, "auto", world);
	const pi = await (await world.startPi({ args: ["--sbx-copy"] })).ready("box (copy; project not protected)");
	await workOnCopy(world, pi);
	assert.notEqual(await succeeds(pi, "findmnt -no FSTYPE -T ."), "virtiofs");
});

for (const cache of ["auto", "always"]) {
	test(`with cache=${cache}, a call gives Pi's result just after the host`, async (t) => {
		const world = worldIn(t, machine, cache);
		const twins = await openTwins(world, {}, async () => createSandbox(machine, cache, world).name);
		let round = 0;
		for (const [name, { change, calls }] of Object.entries(STALE_CASES)) {
			await t.test(name, async () => {
				for (const [tool, input] of calls) {
					// A new folder each time, of which the guest has nothing cached but what LOOK fetches.
					const folder = `round-${++round}`;
					const files = Object.fromEntries(
						Object.entries(TREE).map(([path, spec]) => [`${folder}/${path}`, spec]),
					);
					const call = [tool, { ...input, path: `${folder}/${input.path ?? ""}` }];
					const outcome = async (side, look?) => {
						twins.plant({ files });
						if (look) await twins.ours(["bash", { command: `cd ${folder} && ${look}` }]);
						execFileSync("sh", ["-ec", change], { cwd: world.path(folder) });
						return side(call);
					};
					const expected = await outcome(twins.pi);
					assertSame(call, await outcome(twins.ours, LOOK), expected);
				}
			});
		}
	});
}

test("a read-only mount is read fresh too", async (t) => {
	const { world, call } = await sessionOn(t, "always", { "d/f": "old\n" }, { readOnly: true });
	assert.equal((await call(...read("d/f"))).text, "old\n");
	execFileSync("sh", ["-ec", "mv d old; mkdir d; echo newer >d/f"], { cwd: world.workspace });
	assert.equal((await call(...read("d/f"))).text, "newer\n");
});

test("a save keeps the access lists that the guest cannot see, and adds none", async (t) => {
	const names = ["granted", "denied", "d/plain"];
	const { world, call } = await sessionOn(
		t,
		"auto",
		Object.fromEntries(names.map((name) => [name, "one\n"])),
	);
	const acl = (program, ...args) =>
		execFileSync(...debianProgram(`usr/bin/${program}`, ...args), { cwd: world.workspace, encoding: "utf8" });
	acl("setfacl", "-m", "u:4242:rw", "granted");
	acl("setfacl", "-m", "u:4242:-", "denied");
	acl("setfacl", "-d", "-m", "u:4242:rw", "d");
	const before = acl("getfacl", "-n", ...names);
	for (const name of names) {
		await call(...write(name, "two\n"));
		await call(...edit(name, ["two", "three"]));
		assert.equal(world.read(name), "three\n");
	}
	assert.equal(acl("getfacl", "-n", ...names), before);
	assert.deepEqual(readdirSync(world.workspace), ["d", "denied", "granted"]);
});

test("a save that is cut short leaves the whole new content beside the file", async (t) => {
	const { world, call } = await sessionOn(t, "auto", { f: "old\n" });
	const content = "new content\n".repeat(2_000_000);
	const saving = call(...write("f", content));
	await until(() => world.read("f") !== "old\n");
	machine.signalFileServer("auto", "SIGSTOP");
	try {
		machine.sh("pkill -KILL -u 1000");
	} finally {
		machine.signalFileServer("auto", "SIGCONT");
	}
	await saving;
	const whole = readdirSync(world.workspace).filter((name) => world.read(name) === content);
	assert.match(whole.join(), /^(f|\.pi-sbx-\w{16}\.unsaved)\b/);
});

test("a command times out while the file server hangs, and does not run afterwards", async (t) => {
	const { world, call } = await sessionOn(t, "never");
	await call("bash", { command: "true" });
	machine.signalFileServer("never", "SIGSTOP");
	const result = await call("bash", { command: "echo >late", timeout: 2 }).finally(() =>
		machine.signalFileServer("never", "SIGCONT"),
	);
	assert.match(result.text, /Command timed out after 2 seconds/);
	assert.equal((await call("bash", { command: "echo again" })).text, "again\n");
	assert.equal(existsSync(world.path("late")), false);
});

test("with no cache, a call five folders deep walks its path once", async (t) => {
	const [folder, content] = ["a/b/c/d/e", `start\n${"x".repeat(10_000)}`];
	const { call } = await sessionOn(t, "never", { [`${folder}/old`]: content });
	await call("bash", { command: "true" });
	for (const [made, most] of [
		[read(`${folder}/old`), 22],
		[write(`${folder}/new`, content), 35],
		[write(`${folder}/old`, content), 45],
		[edit(`${folder}/old`, ["start", "begin"]), 55],
	]) {
		const sent = await machine.requestsFor(async () => assert.equal((await call(...made)).isError, false));
		t.diagnostic(`${made[0]} ${made[1].path}: ${sent.length} requests`);
		assert.ok(sent.length > 10 && sent.length <= most, `${made[0]}: ${sent.length}: ${sent.join(" ")}`);
	}
});

test("with no cache, a grep opens each file from its folder, and reads it once", async (t) => {
	const names = Array.from({ length: 100 }, (_, index) => `src/${index % 5}/${index % 25}/${index}`);
	const long = `${"x\n".repeat(100_000)}last\n`;
	const files = { ...Object.fromEntries(names.map((name) => [name, "text\n"])), "logs/long": long };
	const { call } = await sessionOn(t, "never", files);
	assert.equal((await call("grep", { pattern: "last", path: "logs" })).text, "long:100001: last");
	const sent = await machine.requestsFor(async () =>
		assert.equal((await call("grep", { pattern: "absent", path: "src" })).text, "No matches found"),
	);
	assert.equal(sent.filter((name) => name === "Read").length, 100);
	assert.ok(sent.length <= 1250, `${sent.length} requests`);
});
