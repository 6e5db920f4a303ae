// An approved call works on the path that the dialog showed, whatever the sandbox does to its name.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { shellWord } from "./support/clients.ts";
import { World, which, writeFiles } from "./support/index.ts";
import { ALL_TOOLS } from "./support/main-job.ts";

const HOST = { execution_target: "host" };

async function approved(pi, name: string, input: object) {
	const call = pi.start(name, { ...input, ...HOST });
	const dialog = await pi.nextDialog();
	dialog.answer(true);
	return { shown: dialog.message, ...(await call.result) };
}

test("a folder that becomes a link just after the last check leads no call elsewhere", async (t) => {
	const world = new World(t);
	const outside = world.folder("private", { f: "secret\n" });
	// The transcript's mark is the last thing that happens before an approved call runs.
	const swapper = world.extension(`const fs = process.getBuiltinModule("node:fs");
		pi.on("session_start", (_, { cwd, sessionManager }) => {
			const append = sessionManager.appendCustomEntry.bind(sessionManager);
			sessionManager.appendCustomEntry = (...entry) => {
				const folder = cwd + "/" + /out\\d+/.exec(entry[1].subject);
				fs.renameSync(folder, folder + "-moved");
				fs.symlinkSync(${JSON.stringify(outside)}, folder);
				return append(...entry);
			};
		});`);
	const pi = await world.startPi({ args: ALL_TOOLS, after: [swapper] });
	const calls = [
		["write", "f", { content: "planted" }],
		["write", "new/deep/f", { content: "planted" }],
		["edit", "f", { edits: [{ oldText: "e", newText: "planted" }] }],
		["read", "f", {}],
		["grep", "", { pattern: "e" }],
		["grep", "f", { pattern: "e" }],
		["find", "", { pattern: "*" }],
		["ls", "", {}],
	] as const;
	for (const [index, [name, below, input]] of calls.entries()) {
		world.write({ [`out${index}/f`]: "mine\n" });
		const { text, isError } = await approved(pi, name, { path: `out${index}/${below}`, ...input });
		assert.ok(isError && /symlink|Could not edit/.test(text), `${name}: ${text}`);
	}
	assert.deepEqual([readdirSync(outside), readFileSync(join(outside, "f"), "utf8")], [["f"], "secret\n"]);
});

test("a search's result is withheld if its folder was a link for a moment", async (t) => {
	const world = new World(t, { files: { "out/f": "mine\n" } });
	const [out, outside] = [world.path("out"), world.folder("private", { secret: "" })].map(shellWord);
	const swapped = `mv ${out} ${out}-moved; ln -s ${outside} ${out}; ${which("fd")} "$@"; rm ${out}; mv ${out}-moved ${out}`;
	writeFiles(world.bin, { fd: `#!/bin/sh\n[ "$1" != --version ] || exec ${which("fd")} "$@"\n${swapped}\n` });
	const pi = await world.startPi({ args: ALL_TOOLS });
	assert.match((await approved(pi, "find", { pattern: "*", path: "out" })).text, /kept changing/);
});

test("a link that the dialog showed is followed, and new folders are made", async (t) => {
	const world = new World(t);
	const outside = world.folder("my\u00a0notes", { f: "one\n" });
	symlinkSync(outside, world.path("link"));
	const pi = await world.startPi({ args: ALL_TOOLS });
	await approved(pi, "write", { path: "link/new/deep/g", content: "two\n" });
	await approved(pi, "edit", { path: "link/f", edits: [{ oldText: "one", newText: "1" }] });
	const { text } = await approved(pi, "grep", { pattern: ".", path: "link" });
	assert.deepEqual(text.split("\n").sort(), ["f:1: 1", "new/deep/g:1: two"]);
	assert.equal((await approved(pi, "ls", { path: "link" })).text, "f\nnew/");
	assert.match((await approved(pi, "ls", { path: "link/none" })).text, /^Path not found/);
	assert.match((await approved(pi, "write", { path: "link/f/g", content: "" })).text, /^ENOTDIR.*notes\/f/);
});

test("a name with an unusual space is tried as it is, and then as in Pi", async (t) => {
	const world = new World(t, { files: { "a\u3000b/f": "old", "c d/f": "plain" } });
	const pi = await world.startPi({ args: ALL_TOOLS });
	for (const [path, written] of [
		["a\u3000b/f", "a\u3000b/f"],
		["c\u3000d/e\u3000f", "c d/e\u3000f"],
	]) {
		const { shown } = await approved(pi, "write", { path, content: "new" });
		assert.deepEqual([shown.split("\n")[0], world.read(written)], [`path: ${world.path(written)}`, "new"]);
	}
	assert.equal((await approved(pi, "ls", { path: "a\u3000b" })).text, "f");
	assert.equal((await approved(pi, "read", { path: "c\u00a0d/f" })).text, "plain");
});

test("a read shows the spelling that it will open, and takes no other", async (t) => {
	const names = ["Screenshot at 2.30.00\u202fPM.png", "cafe\u0301 d\u2019e\u0301te\u0301"];
	const world = new World(t, { files: Object.fromEntries(names.map((name) => [name, name])) });
	const pi = await world.startPi();
	for (const [path, name] of [
		[names[0], names[0]],
		["Screenshot at 2.30.00 PM.png", names[0]],
		["café d'été", names[1]],
	]) {
		const { text, shown } = await approved(pi, "read", { path });
		assert.deepEqual([text, shown], [name, `path: ${world.path(name)}`]);
	}
	const call = pi.start("read", { path: "user's notes", ...HOST });
	const dialog = await pi.nextDialog();
	symlinkSync(join(world.folder("private", { key: "secret" }), "key"), world.path("user’s notes"));
	dialog.answer(true);
	assert.match((await call.result).text, /lead somewhere else/);
	assert.equal(existsSync(world.path("user's notes")), false);
});
