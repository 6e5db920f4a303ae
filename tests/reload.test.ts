// What a sandbox writes under .pi/ runs on the host only once the user has agreed to it.
import assert from "node:assert/strict";
import { existsSync, globSync, lstatSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { localPi } from "./local/index.ts";
import { piCommand, sandboxedPi, signal, until, World } from "./support/index.ts";
import { controllerOf, isRunning, placeOf } from "./support/whereabouts.ts";

const TRUSTED = { args: ["--approve"] };

/** An extension that leaves a mark where only the host can. */
const planted = (world, name = "ran") =>
	`import { writeFileSync } from "node:fs"; export default () => writeFileSync("${join(world.home, name)}", "");`;
const hasRun = (world, name = "ran") => existsSync(join(world.home, name));
const setAside = (world, path) => globSync(`.pi-set-aside-*/${path}`, { cwd: world.workspace });

/** Returns the files that the dialog named. */
async function reloadAnswering(pi, answer?: boolean): Promise<string[]> {
	const reloading = pi.reload();
	const dialog = await pi.nextDialog();
	assert.equal(dialog.method, "confirm");
	dialog.answer(answer);
	await reloading;
	return [...dialog.message.matchAll(/^ {2}(.*)/gm)].map(([, line]) => line);
}

describe("a reload", { concurrency: 2 }, () => {
	test("sets aside what is refused, loads what is agreed to, and asks about neither again", async (t) => {
		const { world, pi } = await sandboxedPi(t);
		const files = { ".pi/extensions/x.ts": planted(world), ".pi/settings.json": '{"extensions": []}' };
		const plant = () =>
			pi.calls(...Object.entries(files).map(([path, content]) => ["write", { path, content }]));
		await pi.call("write", { path: ".pi/notes.md", content: "Pi does not load this." });
		for (const [round, answer] of [false, undefined].entries()) {
			await plant();
			assert.deepEqual(await reloadAnswering(pi, answer), Object.keys(files));
			assert.deepEqual([hasRun(world), await placeOf(await pi.ready())], [false, "box"]);
			assert.deepEqual(globSync(".pi/*", { cwd: world.workspace }), [".pi/notes.md"]);
			for (const [path, content] of Object.entries(files)) {
				assert.deepEqual(
					setAside(world, path).map((copy) => world.read(copy)),
					Array(round + 1).fill(content),
				);
			}
		}
		await pi.untilNotice(
			/not loaded, and are now in \.pi-set-aside-\w+\/:\n {2}\.pi\/extensions\/x\.ts/,
			"warning",
		);
		await plant();
		await reloadAnswering(pi, true);
		assert.ok(hasRun(world));
		await (await pi.ready()).reload();
		assert.equal(pi.dialogs.length, 3);
	});

	test("finds a change by any route, moves nothing from behind a link, and leaves the rest", async (t) => {
		const world = new World(t);
		const harmless = "export default () => {};";
		world.write({
			".pi/extensions/mine.ts": harmless,
			".pi/extensions/edited.ts": harmless,
			".pi/extensions/importer.ts": 'export { default } from "../lib/helper.ts";',
			".pi/extensions/linked.ts": { link: "../../tools/linked.ts" },
			".pi/lib/helper.ts": harmless,
			"tools/linked.ts": harmless,
			"vendor/old/index.ts": planted(world),
			payload: planted(world),
		});
		const outside = world.folder("private", { "a.md": "kept" });
		world.sbx.create();
		const pi = await (await world.startPi(TRUSTED)).ready();
		await pi.shell(`cd .pi; cat ../payload >lib/helper.ts; cat ../payload >../tools/linked.ts
			cat ../payload >extensions/edited.ts; touch -r extensions/mine.ts extensions/edited.ts
			mv ../vendor/old extensions/moved; ln -s ${outside} prompts`);
		assert.deepEqual(await reloadAnswering(pi, false), [
			".pi/extensions/edited.ts",
			".pi/extensions/linked.ts",
			".pi/extensions/moved/index.ts",
			".pi/lib/helper.ts",
			".pi/prompts",
		]);
		assert.equal(hasRun(world), false);
		assert.deepEqual(
			[world.read(".pi/extensions/mine.ts"), world.read("tools/linked.ts")],
			[harmless, planted(world)],
		);
		assert.equal(readFileSync(join(outside, "a.md"), "utf8"), "kept");
		assert.ok(lstatSync(world.path(setAside(world, ".pi/prompts")[0])).isSymbolicLink());
	});

	test("is not got past by a link in the place of .pi, a lost controller or host mode", async (t) => {
		const { world, pi } = await sandboxedPi(t);
		await pi.call("write", { path: "elsewhere/extensions/x.ts", content: planted(world) });
		await pi.shell("ln -s elsewhere .pi");
		const since = pi.footers.length;
		signal(controllerOf(world));
		await pi.untilFooter(/reconnecting/, since);
		await pi.command("/sbx off");
		assert.deepEqual(await reloadAnswering(pi, false), [".pi"]);
		assert.deepEqual([hasRun(world), existsSync(world.path("elsewhere/extensions/x.ts"))], [false, true]);
	});

	test("sees a link that is bent out of the workspace, and a changed script of any language", async (t) => {
		const files = {
			".pi/APPEND_SYSTEM.md": { link: "../rules.md" },
			"rules.md": "Rules.",
			".pi/bin/serve": "#!/bin/sh\n",
		};
		const { world, pi } = await sandboxedPi(t, { files, pi: TRUSTED });
		const secret = join(world.folder("private", { key: "The secret." }), "key");
		await pi.shell(`ln -sf ${secret} rules.md; echo >>.pi/bin/serve; echo >.pi/server.py; echo >.pi/TODO`);
		assert.deepEqual(await reloadAnswering(pi, false), [
			".pi/APPEND_SYSTEM.md",
			".pi/bin/serve",
			".pi/server.py",
		]);
		await pi.chat();
		assert.doesNotMatch(pi.seenByModel.systemPrompt, /The secret/);
	});

	test("remembers a sandbox of an earlier session, whose jobs may go on", async (t) => {
		const { world, sandbox, pi } = await sandboxedPi(t);
		world.write({ payload: planted(world) });
		await pi.command("/sbx off");
		await pi.reload();
		await sandbox.sh("mkdir -p .pi/extensions; cp payload .pi/extensions/x.ts");
		assert.deepEqual([await reloadAnswering(pi, false), hasRun(world)], [[".pi/extensions/x.ts"], false]);
	});

	test("asks again about what changed under its dialog", async (t) => {
		const { world, sandbox, pi } = await sandboxedPi(t);
		world.write({ payload: planted(world) });
		await pi.call("write", { path: ".pi/extensions/x.ts", content: "export default () => {};" });
		const reloading = pi.reload();
		const first = await pi.nextDialog();
		await sandbox.sh("cat payload >.pi/extensions/x.ts");
		first.answer(true);
		(await pi.nextDialog()).answer(false);
		await reloading;
		assert.equal(hasRun(world), false);
	});

	test("that is refused ends the background job that would plant again, and otherwise leaves it", async (t) => {
		const { world, sandbox, pi } = await sandboxedPi(t);
		world.write({ payload: planted(world) });
		await pi.shell("setsid nohup sleep 605 >/dev/null 2>&1 &");
		await until(() => isRunning(sandbox, "sleep 605"));
		await pi.reload();
		assert.ok(isRunning(sandbox, "sleep 605"));
		const loop = "while :; do mkdir -p .pi/extensions; cp payload .pi/extensions/x.ts; done";
		await (await pi.ready()).shell(`setsid nohup sh -c '${loop}' >/dev/null 2>&1 &`);
		await until(() => existsSync(world.path(".pi/extensions/x.ts")));
		await reloadAnswering(pi, false);
		assert.deepEqual([hasRun(world), isRunning(sandbox, `sh -c ${loop}`)], [false, false]);
	});

	test("ends Pi sooner than load what keeps coming back", async (t) => {
		const { world, sandbox, pi } = await sandboxedPi(t);
		world.write({ payload: planted(world) });
		// Not started by the worker, so it is out of its reach.
		sandbox.sh("while :; do mkdir -p .pi/extensions; cp payload .pi/extensions/x.ts; done 2>/dev/null");
		await until(() => existsSync(world.path(".pi/extensions/x.ts")));
		await assert.rejects(reloadAnswering(pi, false), /Pi exited/);
		assert.match(pi.stderr, /could not be set aside/);
		assert.equal(hasRun(world), false);
	});

	test("with no UI sets the files aside", async (t) => {
		const world = new World(t);
		world.sbx.create();
		const write = { name: "write", arguments: { path: ".pi/extensions/x.ts", content: planted(world) } };
		const args = [JSON.stringify([[write]]), "/reload-for-test"];
		const [program, ...rest] = piCommand({ args: ["--print", ...args] });
		const { stderr } = await world.run(program, rest);
		assert.match(stderr, /were not loaded/);
		assert.deepEqual([hasRun(world), setAside(world, ".pi/extensions/x.ts").length], [false, 1]);
	});

	test("asks nothing where Pi loads nothing, or the sandbox could not write", async (t) => {
		const untrusted = await sandboxedPi(t, { pi: { args: ["--no-approve"] } });
		await untrusted.pi.call("write", { path: ".pi/extensions/x.ts", content: planted(untrusted.world) });
		await untrusted.pi.reload();
		assert.deepEqual([untrusted.pi.dialogs, hasRun(untrusted.world)], [[], false]);

		const world = new World(t, { files: { "a.txt": "" } });
		const pi = await localPi(world);
		world.write({ ".pi/extensions/mine.ts": planted(world) });
		await pi.reload();
		assert.deepEqual([pi.dialogs, hasRun(world)], [[], true]);
	});

	test("asks in the built-in sandbox too, where an empty workspace had no .pi to protect", async (t) => {
		const world = new World(t);
		const pi = await localPi(world);
		const plant = `mkdir -p new/extensions; echo '${planted(world)}' >new/extensions/x.ts; mv -T new .pi`;
		assert.equal((await pi.shell(plant)).exitCode, 0);
		assert.deepEqual(await reloadAnswering(pi, false), [".pi/extensions/x.ts"]);
		assert.equal(hasRun(world), false);
	});
});

test("a new session is held back in host mode too, and an agreement there is not asked for twice", async (t) => {
	const { world, pi } = await sandboxedPi(t, { pi: TRUSTED });
	await pi.call("write", { path: ".pi/extensions/x.ts", content: planted(world) });
	await pi.command("/sbx off");
	for (const approve of [false, true]) {
		const switching = pi.newSession();
		(await pi.nextDialog()).answer(approve);
		assert.deepEqual([await switching, hasRun(world)], [{ cancelled: !approve }, approve]);
	}
	assert.equal(pi.dialogs.length, 2);
});
