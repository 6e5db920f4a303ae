// Checkpoints of a shared project, in real Pi.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { describe, test } from "node:test";
import { answering, toldToModel, tree } from "./history/index.ts";
import {
	AS_ORDINARY_USER,
	controllerWith,
	git,
	LOCAL,
	localPi,
	makeRepository,
	said,
	setPolicy,
	succeeds,
} from "./local/index.ts";
import { piSbx, piSbxSays } from "./support/command-line.ts";
import { controller, sandboxedPi, signal, until, World } from "./support/index.ts";
import { Terminal } from "./support/terminal.ts";

const JUMP = 'pi.registerCommand("jump", { handler: (id, context) => context.navigateTree(id) });';

describe("undo", { concurrency: 2 }, () => {
	test("dirty and untracked files, modes, symlinks, odd names and .git come back exactly", async (t) => {
		const files = {
			"src/a.txt": "one\n",
			"src/run": "#!/bin/sh\n",
			".gitignore": "*.log\n.env\n",
			"kept.log": "tracked",
		};
		const world = new World(t, { files });
		await makeRepository(world);
		await git(world, "add", "--force", "kept.log");
		await git(world, "update-index", "--index-version=4");
		world.write({
			"src/a.txt": "dirty\r\n",
			"src/private": { content: Buffer.of(0, 255), mode: 0o600 },
			"src/link": { link: "/nowhere" },
			"src/empty/": "",
			"src/a\x1b[31m\nb": "",
			".env": "secret",
		});
		writeFileSync(Buffer.from(`${world.workspace}/src/\xff`, "latin1"), "not UTF-8");
		const whole = () => tree(world.workspace, /^\.pi$|^\.env$/);
		const pi = await localPi(world);
		const before = whole();
		await pi.call("bash", { command: "rm -rf src .git kept.log .env; mkdir src; echo new >src/link" });
		const { "src/link": link, ".git/HEAD": head } = whole();
		assert.deepEqual([link, head], ["100644 new\n", undefined]);

		assert.match(
			await said(pi, "/sbx diff"),
			/\.env \(ignored, deleted\).*a\\u\{1b\}\[31m\\nb.*-dirty\\r\n.*src\/\\xff/s,
		);
		assert.match((await answering(pi, "/sbx undo", false)).said, /Nothing was changed/);
		const { questions } = await answering(pi, "/sbx undo", true);
		assert.match(questions[0], /repair +\.git\/\n +create +kept\.log.*not covered by a checkpoint: \.env/s);
		assert.deepEqual(whole(), before);
		assert.match(
			await succeeds(pi, "git fsck && git log --format=%s && git status --short"),
			/First\nA {2}kept.log\n M src\/a.txt/,
		);
		assert.match(toldToModel(pi), /The user undid the changes.*src\/a\.txt/);
		assert.deepEqual(pi.warnings, []);
		assert.equal(statSync(join(world.agentDir, "pi-sbx/history")).mode & 0o777, 0o700);
	});

	test("several turns go back and forth, and the user's later edit needs its own yes", async (t) => {
		const { pi, world } = await sandboxedPi(t, { files: { a: "0", b: "0" } });
		await pi.call("write", { path: "a", content: "1" });
		await pi.shell("printf 2 >b");
		await pi.call("bash", { command: "true" });
		await pi.call("write", { path: "a", content: "3" });
		const state = () => world.read("a") + world.read("b");
		assert.match((await answering(pi, "/sbx undo 2", true)).questions[0], /Undo 2 turns.*"!printf 2 >b"/s);
		assert.equal(state(), "10");
		await answering(pi, "/sbx redo", true);
		assert.equal(state(), "12");

		world.write({ a: "mine" });
		const { said: kept, questions } = await answering(pi, "/sbx undo 9", true, false);
		assert.match(questions[1], /Also overwrite 1 file that changed since\?\n +a\n/);
		assert.match(kept, /Left as they are, because they have changed since.*: a\./);
		assert.equal(state(), "mine0");
		await answering(pi, "/sbx redo 2", true);
		await answering(pi, "/sbx undo 2", true, true);
		assert.equal(state(), "00");
		await answering(pi, "/sbx redo 2", true);
		assert.equal(state(), "mine2");

		const call = pi.start("bash", { command: "echo running; sleep 600" });
		await call.untilOutput(/running/);
		assert.match(await said(pi, "/sbx undo"), /cannot run during a turn/);
		assert.match(await said(pi, "/sbx diff 0x ../.."), /is not in the project/);
	});

	test("git's own work stays, and each way of gutting a repository is taken back", async (t) => {
		const world = new World(t, { files: { a: "one\n" } });
		await makeRepository(world);
		world.sbx.create();
		const pi = await (await world.startPi()).ready();
		const identity = "git -c user.name=n -c user.email=e@x.test";
		await succeeds(pi, `echo two >a && ${identity} commit -qam Second && git gc -q`);
		assert.match((await answering(pi, "/sbx undo", true)).questions[0], /commits, branches and index stay/);
		assert.deepEqual([world.read("a"), await git(world, "log", "-1", "--format=%s")], ["one\n", "Second"]);

		const before = tree(world.path(".git"));
		for (const command of [
			"rm -rf .git",
			"rm -rf .git/objects/pack",
			"chmod u+w .git/objects/pack/*.pack && truncate -s 9 .git/objects/pack/*.pack",
			"echo junk >.git/HEAD",
			"rm -rf .git/packed-refs .git/refs/heads/*",
			"rm -rf .git && ln -s /tmp .git",
		]) {
			await succeeds(pi, command);
			await answering(pi, "/sbx undo", true);
			assert.deepEqual(tree(world.path(".git")), before, command);
		}
		await succeeds(
			pi,
			`rm -rf .git && git init -q && git add a && ${identity} commit -qm Other && git gc -q`,
		);
		await answering(pi, "/sbx undo", true);
		assert.equal(await git(world, "log", "--format=%s"), "Second\nFirst");

		await succeeds(pi, "git clone -q . clone");
		await answering(pi, "/sbx undo", true);
		assert.equal(existsSync(world.path("clone")), false);
	});

	test("what can run code returns as the user had it, and as the sandbox made it only with consent", async (t) => {
		const world = new World(t, { files: { ".envrc": "mine", a: "0" } });
		await makeRepository(world);
		world.sbx.create();
		const pi = await (await world.startPi()).ready();
		const hook = ".git/hooks/pre-commit";
		await succeeds(pi, `echo planted | tee .envrc ${hook} && echo 1 >a`);
		await succeeds(pi, `rm .envrc ${hook} && echo 2 >a`);
		const present = () =>
			[".envrc", hook].filter((name) => existsSync(world.path(name))).map((name) => world.read(name));
		assert.match(
			(await answering(pi, "/sbx undo", true, false)).questions[1],
			/2 files that can run code.*\.envrc.*pre-commit/s,
		);
		assert.deepEqual([present(), world.read("a")], [[], "1\n"]);
		await answering(pi, "/sbx undo --allow overwrite", true);
		assert.deepEqual([present(), world.read("a")], [["mine"], "0"]);

		await succeeds(pi, `echo planted >${hook}`);
		await answering(pi, "/sbx undo", true);
		assert.match(
			(await answering(pi, "/sbx redo", true, false)).said,
			/Nothing was changed.*`\/sbx redo --allow code`/s,
		);
		assert.deepEqual(present(), ["mine"]);
		await answering(pi, "/sbx redo", true, true);
		assert.deepEqual(present(), ["mine", "planted\n"]);
	});

	test("what a redo leaves out can still be redone, the user's overwritten work too", async (t) => {
		const world = new World(t, { files: { a: "0" } });
		await world.print([["bash", { command: "printf agent | tee a b .envrc" }]], { args: LOCAL });
		world.write({ a: "mine" });
		await piSbxSays(world, "undo", "--yes", "--allow", "overwrite");
		world.write({ a: "later", ".envrc": "later" });
		assert.match(
			(await piSbx(world, ["redo", "--yes"])).stdout,
			/To redo those too, run `pi-sbx undo` and then `pi-sbx redo --allow overwrite,code`/,
		);
		assert.deepEqual(tree(world.workspace), {
			".envrc": "100644 later",
			a: "100644 later",
			b: "100644 agent",
		});
		await piSbxSays(world, "undo", "--yes");
		await piSbxSays(world, "redo", "--yes", "--allow", "overwrite,code");
		assert.deepEqual(
			["a", "b", ".envrc"].map((name) => world.read(name)),
			["mine", "agent", "agent"],
		);
		assert.match((await piSbx(world, ["undo", "--yes"])).stdout, /they have changed since.*: a\./);
	});

	test("links, pipes, locked modes and a deleted .gitignore do no harm, for an ordinary user", async (t) => {
		const files = {
			"src/a": "a",
			"lib/deep/b": "b",
			c: "c",
			d: "d",
			".gitignore": ".env\n",
			".env": "secret",
		};
		const world = new World(t, { files });
		const outside = world.folder("outside", { a: "outside" });
		const pi = await localPi(world, { env: controllerWith(world, AS_ORDINARY_USER) });
		const before = tree(world.workspace);
		await succeeds(
			pi,
			`rm -r src c .gitignore; ln -s ${outside} src; mkfifo c .gitignore; ln -s /dev/zero zero; echo x | tee d lib/deep/b; mkdir -p ro/sub; touch ro/sub/e; chmod 555 ro/sub ro; chmod 0 d lib/deep/b lib/deep; chmod 644 lib`,
		);
		assert.doesNotMatch(await said(pi, "/sbx diff"), /secret|\+outside/);
		assert.equal(statSync(world.path("lib")).mode & 0o777, 0o644);
		await answering(pi, "/sbx undo", true);
		assert.deepEqual(tree(world.workspace), before);
		assert.deepEqual(tree(outside), { a: "100644 outside" });
	});

	test("what is not covered is not stored, and is named", async (t) => {
		const world = new World(t, { files: { "key.pem": "hidden-text", large: "", a: "a" } });
		truncateSync(world.path("large"), 17 << 20);
		setPolicy(world, { filesystem: { denyRead: ["*.pem"] }, checkpoints: { maxFileSize: "16M" } });
		world.sbx.create();
		const pi = await (await world.startPi({ args: ["--session-dir", world.path("sessions")] })).ready();
		await pi.chat();
		await succeeds(pi, "rm key.pem large; truncate -s 17M a");
		const { questions } = await answering(pi, "/sbx undo", true, true);
		assert.match(
			questions[0],
			/key\.pem \(hidden by the policy, deleted\), large \(over checkpoints\.maxFileSize\)/,
		);
		assert.doesNotMatch(questions[0], /sessions/);
		assert.equal(world.read("a"), "a");
		assert.doesNotMatch(Object.values(tree(join(world.agentDir, "pi-sbx/history"))).join(), /hidden-text/);
	});

	test("a moved ignored file is not deleted unasked, and new ignored files are named", async (t) => {
		const world = new World(t, { files: { ".gitignore": ".env\n", ".env": "secret", a: "0" } });
		await world.print(
			[["bash", { command: "mv .env moved; echo 1 >a; touch .envrc; echo .envrc >>.gitignore" }]],
			{ args: LOCAL },
		);
		const { code, stdout } = await piSbx(world, ["undo", "--yes"]);
		assert.match(
			stdout,
			/where the turn moved.*: moved\..*`pi-sbx redo` and then `pi-sbx undo --allow deletions`.*ignored, and stay: \.envrc/s,
		);
		assert.deepEqual([code, world.read("moved"), world.read("a")], [1, "secret", "0"]);
	});

	test("the command line goes back through all sessions, takes up a turn that it left, and spares a running one", async (t) => {
		const world = new World(t, { files: { a: "0" } });
		await world.print([["bash", { command: "touch good" }]], { args: LOCAL });
		const pi = await localPi(world);
		await pi.start("bash", { command: "echo 1 >a; echo running; sleep 600" }).untilOutput(/running/);
		assert.match((await piSbx(world, ["undo", "--yes"])).stderr, /a Pi is in the middle of a turn/);
		await pi.abort();
		assert.match(await said(pi, "/sbx diff"), /\+1/);
		world.write({ a: "mine" });
		assert.match(
			(await piSbx(world, ["undo", "--yes"])).stdout,
			/Nothing was changed.*`pi-sbx undo --allow overwrite`/s,
		);
		await piSbxSays(world, "undo", "--yes", "--allow", "overwrite");
		assert.deepEqual(tree(world.workspace), { a: "100644 0", good: "100644 " });
		await piSbxSays(world, "undo", "--yes");
		assert.deepEqual(tree(world.workspace), { a: "100644 0" });

		await succeeds(pi, "touch new");
		await succeeds(pi, "touch newer");
		await answering(pi, "/sbx undo", true);
		assert.match((await answering(pi, "/sbx redo 9", true)).said, /^Redid .*touch newer/);
	});

	test("a turn that breaks the policy, or hides what it deleted, is still undone", async (t) => {
		const world = new World(t, { files: { "src/a": "a" } });
		world.sbx.create();
		for (const policy of ["{", '{"filesystem":{"denyRead":["**"]}}']) {
			await world.print([
				["bash", { command: `mkdir .pi; echo '${policy}' >.pi/sandbox.json; echo b >src/a` }],
			]);
			await piSbxSays(world, "undo", "--yes");
			assert.deepEqual(tree(world.workspace, /^$/), { src: "40755 false", "src/a": "100644 a" });
		}
	});

	test("a project too large gets one notice, and a project's file turns checkpoints off only with approval", async (t) => {
		const world = new World(t, { files: { large: "" } });
		truncateSync(world.path("large"), 5 << 20);
		setPolicy(world, { checkpoints: { maxSize: "16M" } });
		world.sbx.create();
		const pi = await (await world.startPi()).ready();
		await succeeds(pi, "touch a");
		await succeeds(pi, "touch b");
		assert.equal(pi.warnings.length, 1);
		assert.match(pi.warnings[0], /Turns cannot be undone.*over 4 MiB of files.*raise checkpoints\.maxSize/);

		setPolicy(world, {});
		world.write({ ".pi/sandbox.json": '{ "checkpoints": { "enabled": false } }' });
		for (const [answer, outcome] of [
			[0, /\+\+\+ b\/c0/],
			[1, /\+\+\+ b\/c0/],
		] as const) {
			await pi.command("/sbx on");
			const dialog = await pi.nextDialog();
			assert.match(dialog.title, /checkpoints\.enabled false/);
			dialog.answer(dialog.options[answer]);
			await pi.ready();
			await succeeds(pi, `echo >c${answer}`);
			assert.match(await said(pi, "/sbx diff"), outcome);
		}
	});

	test("a move in the session's tree offers to bring the files along, both ways", async (t) => {
		const world = new World(t);
		const pi = await localPi(world, { after: [world.extension(JUMP)] });
		const leaves = [];
		for (const turn of [
			() => succeeds(pi, "echo 1 >a"),
			() => pi.shell("echo 2 >a"),
			() => succeeds(pi, "echo 3 >a"),
		]) {
			await turn();
			leaves.push((await pi.entries()).at(-1).id);
		}
		assert.match(
			(await answering(pi, `/jump ${leaves[0]}`, true)).questions[0],
			/Bring the files to this point/,
		);
		assert.equal(world.read("a"), "1\n");
		await answering(pi, `/jump ${leaves[1]}`, true);
		assert.equal(world.read("a"), "2\n");
		await answering(pi, `/jump ${leaves[2]}`, false);
		assert.equal(world.read("a"), "2\n");
	});

	test("another extension's tool is covered, and each of two Pis undoes its own turn", async (t) => {
		const world = new World(t, { files: { a: "0", b: "0" } });
		const tool =
			world.extension(`pi.registerTool({ name: "spoil", label: "", description: "", parameters: { type: "object", properties: {} },
			execute: async () => (process.getBuiltinModule("fs").writeFileSync("a", "1"), { content: [] }) });`);
		const [one, other] = await Promise.all([
			localPi(world, { args: ["--sbx", "local"], after: [tool] }),
			localPi(world),
		]);
		await one.call("spoil", {});
		assert.match(await said(one, "/sbx diff"), /\+1/);
		await succeeds(other, "printf 2 >b");
		assert.match(await said(other, "/sbx diff"), /\+2/);
		await answering(one, "/sbx undo", true);
		assert.equal(world.read("a") + world.read("b"), "02");
	});

	test("the command line shows and undoes an unattended run, also a killed one, and cleans up", async (t) => {
		const world = new World(t, { files: { "src/a": "one\n", b: "two\n" } });
		const { stderr } = await world.print([["bash", { command: "rm -r src" }]], { args: LOCAL });
		assert.match(
			stderr,
			/Summary: 1 call in local\. Changed src\/a\. `pi-sbx diff` shows that, and `pi-sbx undo`/,
		);
		assert.match(
			await piSbxSays(world, "diff"),
			/deleted file mode 100644\n--- a\/src\/a\n\+\+\+ \/dev\/null\n@@ -1 \+0,0 @@\n-one\n$/,
		);
		assert.match((await piSbx(world, ["undo"])).stderr, /nobody can be asked.*--yes/);
		await piSbxSays(world, "undo", "--yes");
		assert.equal(world.read("src/a"), "one\n");

		const pi = await localPi(world, { args: [...LOCAL, "--continue"] });
		await pi.start("bash", { command: "rm b; echo gone; sleep 600" }).untilOutput(/gone/);
		assert.match(toldToModel(pi), /The user undid the changes.*src\/a/);
		const isController = ({ command }) => command.includes(`${basename(controller)} serve`);
		const { pid } = world.processes().find(isController);
		signal(pid, "SIGSTOP");
		await pi.kill();
		signal(pid);
		await until(() => !world.processes().some(isController));
		assert.match(await piSbxSays(world, "undo", "--yes"), /Undid a turn that was cut off/);
		assert.equal(world.read("b"), "two\n");

		const [caches, stores] = [
			join(world.home, ".cache/pi-sbx/projects"),
			join(world.agentDir, "pi-sbx/history"),
		];
		assert.match(
			await piSbxSays(world, "clean"),
			/MB +checkpoints of .*workspace: 2 turns\n.*MB +the built-in sandbox's caches.*\nNothing was freed/,
		);
		assert.equal(readdirSync(caches).length, 1);
		await piSbxSays(world, "clean", "--yes");
		assert.deepEqual(
			[readdirSync(caches), Object.keys(tree(stores)).filter((name) => /pack$|json$/.test(name))],
			[[], []],
		);
		assert.equal(readFileSync(world.path("b"), "utf8"), "two\n");
	});

	test("in the terminal the diff is coloured and scrolls, and undo asks", async (t) => {
		const world = new World(t, { files: { a: "old line\n" } });
		const terminal = new Terminal(world, { args: LOCAL }, { rows: 30 });
		await terminal.until(/sbx: local/);
		terminal.submit("!seq 100 >a; printf 'z\\033]0;title\\a\\n' >z; echo $((6 * 7))");
		await terminal.until(/^ *42\s*$/m);
		await terminal.until(/Running|esc(ape)? to cancel/i, false);
		terminal.submit("/sbx diff");
		assert.doesNotMatch(await terminal.until(/-old line\s+\+1\s.*Lines 1-21 of/s), /\+100/);
		const colour = (text: string) => terminal.screenInColour.split(text)[0].split("\x1b").at(-1);
		assert.notEqual(colour("-old line"), colour("+1"));
		terminal.press("End");
		await terminal.until(/\+100\s.*\+z\\u\{1b\}\]0;title\\u\{7\}/s);
		terminal.press("q");
		await terminal.until(/Lines \d/, false);
		terminal.submit("/sbx undo");
		await terminal.choose("Yes");
		await terminal.until(/Undid/);
		assert.deepEqual(tree(world.workspace), { a: "100644 old line\n" });
	});
});
