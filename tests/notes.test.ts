// The notes that say why the built-in sandbox refused a command something.
import assert from "node:assert/strict";
import { test } from "node:test";
import { git, localPi, said, setPolicy } from "./local/index.ts";
import { until, World, writeFiles } from "./support/index.ts";

const bash = (command: string) => ["bash", { command }];
const notesIn = (text: string) => [...text.matchAll(/\[pi-sbx: .*? to (\w+)\.test/g)].map(([, name]) => name);

test("a refusal is explained to the command that met it, whichever ends first", async (t) => {
	const world = new World(t, { files: { a: "" } });
	setPolicy(world, { network: { deniedDomains: ["*.test"] } });
	const pi = await localPi(world);
	const after = (name: string) => `until [ -e ${name} ]; do sleep 0.05; done`;
	const curl = (name: string) => `curl -so /dev/null -x $http_proxy http://${name}.test/`;
	const turn = pi.startSteps([
		bash(`${curl("one")}; touch first; ${after("end")}`),
		bash(`env -i ${curl("two")}; touch second; ${after("end")}`),
		bash(`${after("first")}; ${after("second")}`),
	]);
	await pi.untilRecord(({ type }) => type === "tool_execution_end");
	world.write({ end: "" });
	assert.deepEqual(
		(await turn.results).map(({ text }) => notesIn(text)),
		[["one"], ["two"], []],
	);

	// A job that has outlived its command is explained to the next one.
	await pi.call(...bash(`(${after("later")}; ${curl("three")}; echo >a) >/dev/null 2>&1 &`));
	world.write({ later: "" });
	await until(() => world.read("a"));
	assert.deepEqual(notesIn((await pi.shell("true")).output), ["three"]);
});

test("a note appears on the result that it explains, and on no other", { concurrency: 1 }, async (t) => {
	const world = new World(t);
	const cwd = world.folder("home/code/app", {
		"errno.h":
			"#define EBUSY 16 /* Device or resource busy */\n#define EROFS 30 /* Read-only file system */\n",
		"retry.js": 'if (error.message === "EROFS: read-only file system") retry();\n',
		"sub/.env": "secret",
		"closed.txt": { content: "", mode: 0 },
	});
	writeFiles(world.home, { "notes.txt": "", ".ssh/id_ed25519": "" });
	await git(world, "init", "--quiet", cwd);
	setPolicy(world, { filesystem: { denyRead: ["**/.env"] }, mode: "shadow" });
	const pi = await localPi(world, { cwd });
	const notesOf = ({ text }) => [...text.matchAll(/^\[pi-sbx: (.*)\]$/gm)].map(([, note]) => note).join("\n");
	const check = async (name: string, args: object, note = /^$/) =>
		assert.match(notesOf(await pi.call(name, args)), note, JSON.stringify(args));

	await t.test("for a path that is protected, hidden or not shared", async () => {
		for (const [command, note] of [
			["cat errno.h retry.js"],
			["cat errno.h missing ~/missing closed.txt"],
			["touch .git/hooks/x; echo went on", /^The sandbox cannot change \.git\/hooks\/x: git's hooks/],
			["cd .git && touch hooks/x", /^The sandbox keeps \.git\/hooks/],
			["cd .git && echo >hooks/x", /^The sandbox keeps \.git\/hooks/],
			[
				`node -e 'require("fs/promises").mkdir("/usr/x/y", { recursive: true })'`,
				/^The sandbox cannot write \/usr\/x/,
			],
			["rm -r ~/.npm", /^The sandbox can empty ~\/.npm, but not remove it/],
			[`node -e 'require("fs").writeFileSync(".pi/x", "")'`, /^The sandbox cannot change \.pi\/x: Pi's.*$/],
			[`python3 -c 'open(".pi/x", "w")'`, /^The sandbox cannot change \.pi\/x: Pi's/],
			["touch /usr/x", /^The sandbox cannot write \/usr\/x, which is outside/],
			[`python3 -c 'import os; os.rename("errno.h", "/tmp/a")'`, /^In the sandbox, \/tmp.* Copy instead/],
			["cd sub && cat .env", /^The sandbox hides sub\/\.env: the policy has denyRead/],
			["cat ~/notes.txt", /^The host has ~\/notes\.txt.*`\/sbx allow ~\/notes\.txt`/],
			["cat ~/.ssh/id_ed25519", /^The sandbox hides ~\/\.ssh\/id_ed25519: it holds credentials/],
			["cat ~/.ssh/absent", /^The sandbox hides ~\/\.ssh\/absent: it holds credentials/],
			["curl -sS --noproxy '*' http://one.test", /^The only network is the HTTP proxy/],
		] as const) {
			await check("bash", { command }, note);
		}
		await check("read", { path: "~/notes.txt" }, /^The host has ~\/notes\.txt/);
		await check("read", { path: "missing" });
	});

	await t.test("for a write that will not last, of which shadow mode tells the user too", async () => {
		await check("bash", { command: "touch /tmp/a made; sh -c 'mkdir ~/.sta''te'; touch ~/gone; rm ~/gone" });
		await check("write", { path: "/tmp/b", content: "" });
		assert.deepEqual(pi.warnings, []);
		for (const [command, name] of [
			["git worktree add -q --orphan ../review", "~/code/review"],
			["touch ../review/later", "~/code/review/later"],
			["echo x >>~/.bashrc", "~/.bashrc"],
			["git config --global user.name Me", "~/.gitconfig"],
		]) {
			const fix = name.startsWith("~/.") ? "make it on the host" : "allow --write";
			await check("bash", { command }, RegExp(`^This will not last: ${name}\\. .*${fix}`));
		}
		await check("write", { path: "../review/a", content: "" }, /^This will not last: ~\/code\/review\/a\./);
		await check("bash", { command: "true" });
		await pi.untilNotice(/^Shadow mode: the sandbox wrote ~\/code\/review outside/, "warning");
		assert.match(await said(pi, "/sbx policy"), /Reported by shadow mode:\n {2}~\/\.bashrc: written outside/);
	});

	await t.test("also when another command ends first", async () => {
		const turn = pi.startSteps([
			bash("touch ~/report; git config core.pager cat; touch one; until [ -e two ]; do sleep 0.05; done"),
			bash("until [ -e one ]; do sleep 0.05; done"),
		]);
		await pi.untilRecord(({ type }) => type === "tool_execution_end", pi.records.length);
		writeFiles(cwd, { two: "" });
		const [first, second] = (await turn.results).map(notesOf);
		assert.match(first, /~\/report.*\n.*core\.pager/);
		assert.equal(second, "");
	});
});
