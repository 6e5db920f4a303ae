import assert from "node:assert/strict";
import { copyFileSync, readdirSync } from "node:fs";
import { basename, join } from "node:path";
import { describe, test } from "node:test";
import { controller, World } from "./support/index.ts";
import { ALL_TOOLS } from "./support/main-job.ts";

const needsLinux = process.platform !== "linux" && "bubblewrap needs Linux";

/** Every tool and `!` fails with this cause and fix, nothing is touched, and chat still works. */
async function assertClosed(world, options, cause, fix) {
	world.write({ "a.txt": "host content\n" });
	const pi = await world.startPi({ ...options, args: [...ALL_TOOLS, ...(options.args ?? [])] });
	await pi.untilNotice(cause);
	// A shell's own redirection, which would work with any PATH.
	const command = ": > ran";
	const [results, shell] = await Promise.all([
		pi.calls(
			["bash", { command }],
			["read", { path: "a.txt" }],
			["write", { path: "written", content: "x" }],
			["edit", { path: "a.txt", edits: [{ oldText: "host", newText: "edited" }] }],
			["grep", { pattern: "content" }],
			["find", { pattern: "*" }],
			["ls", {}],
		),
		pi.shell(command),
	]);
	assert.deepEqual(
		results.map(({ isError }) => isError),
		Array(7).fill(true),
	);
	assert.notEqual(shell.exitCode, 0);
	for (const text of [...results.map(({ text }) => text), shell.error ?? shell.output]) {
		assert.match(text, cause);
		assert.match(text, fix);
	}
	assert.deepEqual(readdirSync(world.workspace), ["a.txt"]);
	assert.equal(world.read("a.txt"), "host content\n");
	assert.equal((await pi.request({ type: "get_last_assistant_text" })).text, "done");
}

describe("every tool and ! fails with the cause and the fix", { concurrency: 2 }, () => {
	test("with no sbx", async (t) => {
		const world = new World(t, { sbx: false });
		await assertClosed(world, { env: { PATH: world.bin } }, /sbx.* not found/, /[Ii]nstall/);
	});

	test("with no sandbox for this folder", { skip: needsLinux }, async (t) => {
		const world = new World(t);
		world.sbx.create({ mounts: [world.folder("elsewhere")] });
		await assertClosed(world, {}, /No sbx sandbox/, /sbx (create|run)/);
		assert.deepEqual(world.sbx.invocations("exec"), []);
	});

	test("with no controller", async (t) => {
		const world = new World(t, { sbx: false });
		const env = { PI_SBX_BIN_DIR: world.folder("empty") };
		await assertClosed(world, { env }, /controller is missing/, /scripts\/build/);
	});

	test("with the built-in sandbox on macOS", { skip: !needsLinux && "it needs macOS" }, async (t) => {
		const world = new World(t, { sbx: false });
		await assertClosed(world, { args: ["--sbx", "local"] }, /works on Linux only/, /Use Docker's sbx/);
	});

	test("with no bubblewrap for the built-in sandbox", { skip: needsLinux }, async (t) => {
		const world = new World(t, { sbx: false });
		const options = { args: ["--sbx", "local"], env: { PATH: world.bin } };
		await assertClosed(world, options, /needs bubblewrap/, /apt install bubblewrap/);
	});

	test("when the kernel refuses bubblewrap", { skip: needsLinux }, async (t) => {
		const world = new World(t, { sbx: false });
		world.folder("bin", {
			bwrap: "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n",
		});
		await assertClosed(world, { args: ["--sbx", "local"] }, /setting up uid map/, /AppArmor/);
	});

	test("with a controller but no worker", { skip: needsLinux }, async (t) => {
		const world = new World(t);
		world.sbx.create();
		const folder = world.folder("half");
		copyFileSync(controller, join(folder, basename(controller)));
		await assertClosed(world, { env: { PI_SBX_BIN_DIR: folder } }, /has no worker/, /Reinstall/);
	});
});
