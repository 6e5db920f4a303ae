// Private copies, in real Pi: in the built-in sandbox, over real ssh and kubectl, and on the stand-in for sbx.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, readdirSync, rmSync, watch } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { answering, copyingPi, toldToModel, tree, workOnCopy } from "./history/index.ts";
import { KINDS } from "./kinds/index.ts";
import { startSshd } from "./kinds/sshd.ts";
import { git, LOCAL, localPi, makeRepository, said, setPolicy, succeeds } from "./local/index.ts";
import { piSbx, piSbxSays, startPiSbx } from "./support/command-line.ts";
import { Dice } from "./support/dice.ts";
import { controller, GUEST_HOME, startingPi, World, which } from "./support/index.ts";
import type { Pi } from "./support/pi.ts";

const many = (count: number, folder: string, content = "x") =>
	Object.fromEntries(Array.from({ length: count }, (_, index) => [`${folder}/${index}`, content + index]));

async function restartedOnCopy(pi: Pi, cause: () => unknown): Promise<void> {
	const since = pi.footers.length;
	await cause();
	await pi.untilFooter("sbx: local (copy)", since);
}

/** An unattended run on a copy. Returns the copy's id. */
async function runOnCopy(world: World, command: string): Promise<string> {
	const { stderr, results } = await world.print([["bash", { command }]], {
		args: [...LOCAL, "--sbx-copy=on"],
	});
	assert.equal(results[0].isError, false, results[0].text);
	return /Changed in copy (\w+): .*`pi-sbx apply \1` applies it/.exec(stderr)[1];
}

describe("a private copy", { concurrency: 2 }, () => {
	test("in the built-in sandbox it is at the project's path, has git and the dirty files, and resumes", async (t) => {
		const world = new World(t, {
			files: { "sub/a.txt": "one\n", ".gitignore": ".env\n", ".env": "secret", "key.pem": "key" },
		});
		setPolicy(world, { filesystem: { denyRead: ["*.pem"] } });
		await makeRepository(world);
		await git(world, "remote", "add", "origin", "https://user:token@example.test/a.git");
		await git(world, "update-ref", "-m", "pull https://user:token@example.test", "refs/heads/pulled", "HEAD");
		world.write({ "sub/a.txt": "dirty\n", ".git/hooks/pre-commit": "#!/bin/sh\nexit 1\n" });
		const before = tree(world.workspace, /^\.pi$/);
		const pi = await localPi(world);
		await pi.command("/sbx copy");
		await pi.ready("local (copy)");
		assert.equal(
			await succeeds(pi, "pwd; ls -A | xargs; git status --short sub"),
			`${world.workspace}\n.git .gitignore sub\n M sub/a.txt`,
		);
		assert.match(pi.seenByModel.systemPrompt, /private copy of the user's project/);
		assert.equal(
			await succeeds(pi, "git commit -qm Second sub && git log --format=%s && ! grep -r user:token .git"),
			"Second\nFirst",
		);
		assert.deepEqual(tree(world.workspace, /^\.pi$/), before);
		await workOnCopy(world, pi);
		assert.equal(await git(world, "log", "--format=%s"), "First");
		assert.match(pi.warnings.join(), /^The policy hides these, but git tracks them.*history: key\.pem\.$/);

		await pi.close();
		const resumed = await (await world.startPi({ args: [...LOCAL, "--continue"] })).ready("local (copy)");
		assert.equal(await succeeds(resumed, "./run && git log -1 --format=%s"), "Second");
		assert.match((await piSbx(world, ["discard", "--yes"])).stderr, /in use by another Pi/);
		assert.match((await answering(resumed, "/sbx discard", true)).questions[0], /lost.*poem\.txt/s);
		await resumed.ready("local");
		assert.equal(await succeeds(resumed, "cat .env"), "secret");
		assert.equal(await piSbxSays(world, "copies"), "This project has no private copy.\n");
	});

	test("git works in the copy of a linked worktree with a submodule, from a subfolder", async (t) => {
		const world = new World(t, { files: { "sub/a": "a" } });
		await makeRepository(world);
		const linked = join(world.root, "linked");
		await git(world, "worktree", "add", "--quiet", linked, "-b", "side");
		await git(
			world,
			"-C",
			linked,
			"-c",
			"protocol.file.allow=always",
			"submodule",
			"add",
			world.workspace,
			"part",
		);
		const other = world.folder("other");
		await git(world, "init", "--quiet", other);
		world.folder("linked/planted", { ".git": `gitdir: ${other}/.git\n` });
		const before = tree(world.path(".git"));
		const pi = await world.startPi({ args: [...LOCAL, "--sbx-copy=on"], cwd: join(linked, "sub") });
		await pi.ready("local (copy)");
		const command = `git commit -qm Second && git branch --show-current && git -C ../part log --format=%s && ls -A ../planted && ! ls ${world.workspace}/.git 2>/dev/null`;
		assert.equal(await succeeds(pi, command), "side\nFirst");
		assert.match(pi.warnings.join(), /The copy has no planted\/\.git.*no repository of the project/);
		assert.deepEqual(tree(world.path(".git")), before);

		// Its files equal the project's, and its commit is still work.
		await pi.close();
		assert.match((await piSbx(world, ["diff"], { cwd: linked })).stdout, /no unapplied change|No turn/);
		await piSbxSays(world, "clean", "--yes");
		assert.match(
			(await piSbx(world, ["copies"], { cwd: linked })).stdout,
			/0 unapplied changes, commits of its own/,
		);
	});

	test("conflicts go to the copy, and no marker reaches the project", async (t) => {
		const world = new World(t, { files: { text: "one\n", binary: "\0one", gone: "one\n", fine: "one\n" } });
		const pi = await copyingPi(world);
		await succeeds(pi, "echo agent | tee text gone fine; printf '\\0agent' >binary");
		world.write({ text: "user\n", binary: "\0user" });
		rmSync(world.path("gone"));
		assert.match(
			(await answering(pi, "/sbx apply", true)).said,
			/Applied fine.*conflict with your changes.*: binary, gone, text\./s,
		);
		assert.deepEqual(tree(world.workspace), {
			binary: "100644 \0user",
			fine: "100644 agent\n",
			text: "100644 user\n",
		});
		assert.equal(
			await succeeds(pi, "cat text; ls | xargs"),
			"<<<<<<< the copy\nagent\n=======\nuser\n>>>>>>> the project\nbinary binary.sbx-conflict fine gone gone.sbx-conflict text",
		);
		assert.match(toldToModel(pi), /conflict with this copy's in: binary, gone, text/);
		await succeeds(pi, "sed -i '1d;3d' text; rm *.sbx-conflict");
		await answering(pi, "/sbx apply", true);
		assert.deepEqual(
			["binary", "gone", "text"].map((name) => world.read(name)),
			["\0agent", "agent\n", "user\n"],
		);
		await succeeds(pi, "sed -i '$d' text");
		await answering(pi, "/sbx apply", true);
		assert.equal(world.read("text"), "agent\nuser\n");
	});

	test("neither a diff nor an undo in the copy turns the user's edit into a change to apply", async (t) => {
		const world = new World(t, { files: { a: "1\n2\n3\n4\n" } });
		const pi = await copyingPi(world);
		await succeeds(pi, "sed -i s/1/agent/ a");
		world.write({ a: "passing\n2\n3\n4\n" });
		assert.match(await said(pi, "/sbx diff"), /conflict with your changes/);
		world.write({ a: "1\n2\n3\nmine\n" });
		assert.equal(await succeeds(pi, "cat a"), "agent\n2\n3\nmine");
		await answering(pi, "/sbx undo", true, true);
		assert.match(await said(pi, "/sbx apply"), /nothing to apply/);
		assert.equal(await succeeds(pi, "cat a"), "1\n2\n3\nmine");
	});

	test("a new session and a fork stay off the project", async (t) => {
		const world = new World(t);
		const pi = await localPi(world);
		await pi.chat();
		await pi.command("/sbx copy");
		await pi.ready("local (copy)");
		await pi.chat();
		const [first] = (await pi.entries()).filter(({ message }) => message?.role === "user");
		for (const change of [() => pi.request({ type: "fork", entryId: first.id }), () => pi.newSession()]) {
			await restartedOnCopy(pi, change);
			await succeeds(pi, "test ! -e a && touch a");
		}
		assert.deepEqual(tree(world.workspace), {});
	});

	test("code, outside links and mass deletions each need consent, and only what was asked about is written", async (t) => {
		const world = new World(t, { files: { ...many(20, "old"), a: "a" } });
		await makeRepository(world);
		await git(world, "config", "core.hooksPath", "tools/hooks");
		const pi = await copyingPi(world);
		await succeeds(
			pi,
			"mkdir -p .pi/extensions tools/hooks; touch .pi/extensions/x.ts tools/hooks/pre-push .git/config.worktree; ln -s ~/.ssh keys; rm -r old; echo 1 >a",
		);
		const before = tree(world.workspace, /^$/);
		const { questions } = await answering(pi, "/sbx apply", true, false, false, false);
		assert.deepEqual(
			questions.slice(1).map((question) => question.split("\n").slice(0, 2).join()),
			[
				"Also change 2 files that can run code on your computer?,  .pi/extensions/x.ts",
				"Also create 1 symlink, leading outside?,  keys",
				"Also delete or empty 20 files?,  old/0",
			],
		);
		assert.deepEqual(tree(world.workspace, /^$/), { ...before, a: "100644 1\n" });
		await answering(pi, "/sbx apply old tools", true, true, true);
		assert.deepEqual(readdirSync(world.workspace), [".git", "a", "tools"]);
		assert.match(await said(pi, "/sbx apply nothing"), /no change at nothing/);

		const [copies] = Object.keys(tree(world.agentDir)).filter((name) => name.endsWith("/files/a"));
		const ask = async (meanwhile: () => void) => {
			const [seen, applying] = [pi.dialogs.length, pi.command("/sbx apply a")];
			const dialog = await pi.watch(() => pi.dialogs[seen], "the question");
			meanwhile();
			dialog.answer(true);
			await applying;
		};
		await succeeds(pi, "echo 2 >a");
		await ask(() => world.folder("home/.pi/agent", { [copies]: "swapped\n" }));
		assert.equal(world.read("a"), "2\n");
		await ask(() => world.write({ a: "mine\n" }));
		assert.match(pi.warnings.at(-1), /Nothing was changed, because a has changed since the question/);
		assert.equal(world.read("a"), "mine\n");
	});

	test("ignored files go in once approved, a set-up runs once, and settings limit and check an apply", async (t) => {
		const files = {
			".gitignore": ".env\nlocal/\nready\n",
			".env": "env",
			"local/db": "db",
			"local/other": "",
			"src/a": "good",
			"src/lock": "0",
			top: "0",
		};
		const world = new World(t, {
			files: { ...files, ".worktreeinclude": "\ufeff# mine\r\n.env\r\nlocal/db\r\n" },
		});
		const copy = {
			setup: "echo once >>ready",
			check: "cat ready; ! grep bad src/a",
			applyPaths: ["src", ".*"],
		};
		setPolicy(world, { copy, filesystem: { denyWrite: ["src/lock"] } });
		const pi = await world.startPi({ args: [...LOCAL, "--sbx-copy=on"] });
		const approval = await pi.nextDialog();
		assert.match(approval.title, /\.worktreeinclude would widen.*\.env\n.*local\/db/s);
		approval.answer(approval.options[1]);
		await pi.ready("local (copy)");
		assert.equal(
			await succeeds(
				pi,
				"cat .env local/* ready; echo bad | tee src/a src/lock top .env; sed -i /env/d .gitignore",
			),
			"envdbonce\nbad",
		);

		const before = tree(world.workspace);
		assert.match(
			(await answering(pi, "/sbx apply", true)).said,
			/passes on the project, and fails with these changes.*\| once/s,
		);
		assert.deepEqual(tree(world.workspace), before);
		assert.equal(await succeeds(pi, "cat src/a top ready; echo better >src/a"), "bad\nbad\nonce");
		const { said: applied } = await answering(pi, "/sbx apply", true);
		assert.match(
			applied,
			/Applied \.gitignore, src\/a\..*applyPaths in .* does not list it: top\..*denyWrite "src\/lock".*ignored or hidden file there.*: \.env\./s,
		);
		assert.deepEqual(tree(world.workspace), {
			...before,
			".gitignore": "100644 local/\nready\n",
			"src/a": "100644 better\n",
		});

		world.write({ "src/a": "bad" });
		await succeeds(pi, "test ! -e local/other && touch src/b");
		await pi.close();
		assert.match(
			(await piSbx(world, ["apply", "--yes"])).stdout,
			/Applied src\/b.*fails, with these changes and without them/s,
		);
	});

	test("over ssh it brings the user's files, sends only what differs, and is rebuilt when it is lost", async (t) => {
		const world = new World(t, { files: { "data.bin": randomBytes(3 << 20) } });
		await makeRepository(world);
		const { guest, cut, logins } = await startSshd(world);
		const pi = await copyingPi(world, "ssh:far");
		const folder = await succeeds(pi, "git commit -q --allow-empty -m Second && pwd");
		assert.ok(folder.startsWith(`${GUEST_HOME}/.local/state/`) && folder.endsWith("/workspace"), folder);
		const sent = logins.bytes;
		await workOnCopy(world, pi);
		await succeeds(pi, "pkill -f 'worker.* copy$'; echo kept >kept");
		assert.match(await said(pi, "/sbx diff 1"), /\+kept/);
		const second = await copyingPi(world, "ssh:far");
		assert.equal(await succeeds(second, "wc -c <data.bin; test ! -e kept"), String(3 << 20));
		assert.ok(sent > 6 << 20 && logins.bytes - sent < 1 << 20, `${sent}, then ${logins.bytes - sent}`);
		await succeeds(second, "echo work >work");
		// The first starts its program anew, and must leave the second's folder alone.
		await succeeds(pi, "pkill -f 'worker.* copy$'");
		await succeeds(pi, "true");
		assert.equal(await succeeds(second, "cat work"), "work");
		await succeeds(second, 'rm -rf "$PWD"');
		assert.equal(await succeeds(second, "cat work"), "work");
		await second.close();

		const since = pi.footers.length;
		rmSync(guest.hostPath(`${GUEST_HOME}/.local/state`), { recursive: true });
		cut();
		await pi.untilFooter(/reconnecting/, since);
		await pi.ready("ssh:far (copy)");
		assert.equal(
			await succeeds(pi, "cat kept; git log -1 --format='%s %ae'"),
			"kept\nSecond user@example.test",
		);
		assert.match(toldToModel(pi), /rebuilt from its last checkpoint/);
		assert.deepEqual(pi.warnings, []);

		await pi.close();
		world.write({ "poem.txt": "one\ntwo\nthree\nfour\nfive, at last\n" });
		const [{ id }] = JSON.parse(await piSbxSays(world, "copies", "--json")).filter(
			(copy) => copy.folder === folder,
		);
		assert.match(await piSbxSays(world, "diff", id), /\+kept/);
		await piSbxSays(world, "apply", id, "kept", "poem.txt", "--yes");
		assert.equal(world.read("kept"), "kept\n");
		assert.equal(world.read("poem.txt"), "ONE\ntwo\nthree\nfour\nfive, at last\n");
	});

	test("on Kubernetes it brings the user's files", async (t) => {
		const world = new World(t);
		await workOnCopy(world, await copyingPi(world, (await KINDS.k8s(world, {})).name));
	});

	test("clone mode and a read-only mount protect the project, and a writable mount says that it does not", async (t) => {
		const world = new World(t);
		world.sbx.create({ name: "clone", clone: true });
		world.sbx.create({ name: "read-only", mounts: [{ host: world.workspace, readOnly: true }] });
		world.sbx.create({ name: "open" });
		for (const name of ["clone", "read-only"]) {
			const pi = await copyingPi(world, name, ["--sbx-strict=on"]);
			await workOnCopy(world, pi);
			assert.deepEqual(pi.warnings, []);
			await pi.close();
		}
		const open = await world.startPi({ args: ["--sbx", "open", "--sbx-copy=on"] });
		await open.ready("open (copy; project not protected)");
		assert.match(open.warnings[0], /can write the project itself/);
		await open.call("write", { path: world.path("new"), content: "" });
		assert.equal(existsSync(world.path("new")), false);
		await succeeds(open, `rm ${world.path("poem.txt")} new`);
		await open.untilNotice(/project itself changed during this turn.*poem\.txt/);
		await answering(open, "/sbx undo", true);
		assert.equal(await succeeds(open, "cat poem.txt"), world.read("poem.txt").trim());

		const { pi } = await startingPi(t, { pi: { args: ["--sbx-copy", "--sbx-strict"] } });
		await pi.untilNotice(/can write the project itself.*--sbx-strict does not allow that/, "warning");
		assert.equal((await pi.call("bash", { command: "true" })).isError, true);
	});

	test("the command line serves unattended runs", async (t) => {
		const world = new World(t, { files: { a: "one\n" } });
		const [first, second] = [
			await runOnCopy(world, "echo two >a; touch .envrc"),
			await runOnCopy(world, "echo three >b"),
		];
		await piSbxSays(world, "clean", "--yes");
		const listed = JSON.parse(await piSbxSays(world, "copies", "--json"));
		assert.deepEqual(Object.fromEntries(listed.map(({ id, unapplied }) => [id, unapplied])), {
			[first]: 2,
			[second]: 1,
		});
		assert.match((await piSbx(world, ["apply", "--yes"])).stderr, /several copies/);
		assert.match((await piSbx(world, ["undo", "--yes"])).stderr, /last run worked on copy/);
		await piSbxSays(world, "diff", first, "a");
		assert.match((await piSbx(world, ["apply", first, "--yes"])).stderr, /last diff showed: \.envrc\./);
		assert.match(
			await piSbxSays(world, "diff", first),
			/can run code on your computer: \.envrc.*-one\n\+two\n$/s,
		);

		const [file] = Object.keys(tree(world.agentDir)).filter((name) => name.endsWith(`${first}/files/a`));
		world.folder("home/.pi/agent", { [file]: "unseen\n" });
		assert.match(
			(await piSbx(world, ["apply", first, "--yes"])).stderr,
			/differ from what the last diff showed: a\./,
		);
		await piSbxSays(world, "diff", first);
		const partly = await piSbx(world, ["apply", first, "--yes"]);
		assert.deepEqual([partly.code, tree(world.workspace)], [1, { a: "100644 unseen\n" }]);
		await piSbxSays(world, "apply", first, "--yes", "--allow", "code");
		await piSbxSays(world, "discard", "--yes");
		assert.deepEqual(Object.keys(tree(world.workspace)), [".envrc", "a"]);
		assert.match(
			await piSbxSays(world, "copies"),
			RegExp(`^${first} +local +just now +0 unapplied changes\n$`),
		);
	});

	test("with no id, diff shows what apply would write, and undo takes the last step back", async (t) => {
		const world = new World(t);
		const [first, second] = [await runOnCopy(world, "echo one >a"), await runOnCopy(world, "echo two >b")];
		await piSbxSays(world, "apply", second, "--yes");
		assert.match(await piSbxSays(world, "diff"), RegExp(`^# What copy ${first} would change`));
		await piSbxSays(world, "undo", "--yes");
		await piSbxSays(world, "discard", first, "--yes");
		assert.match(await piSbxSays(world, "diff"), /^# What copy .*\+two/s);

		const commit = "git init -q && git -c user.name=n -c user.email=e@x.test commit -qm Work --allow-empty";
		const { stderr } = await world.print([["bash", { command: commit }]], {
			args: [...LOCAL, "--sbx-copy=on"],
		});
		assert.match(stderr, /no changed file, but commits of its own/);
		await runOnCopy(world, "echo three >c");
		await piSbxSays(world, "redo", "--yes");
		await piSbxSays(world, "undo", "--yes");
		assert.deepEqual(tree(world.workspace), {});
		await world.print([["bash", { command: "echo direct >d" }]], { args: LOCAL });
		assert.match(await piSbxSays(world, "diff"), /^# Copy \w+ has unapplied work.*\+direct/s);
	});

	test("an apply that is killed or fills the disk is finished or rolled back, and can be undone", async (t) => {
		const world = new World(t, { files: { ...many(300, "a"), "small/": "" } });
		await runOnCopy(
			world,
			"for n in $(seq 300); do echo new $n | tee a/$n >a/x$n; done; rm a/0; head -c 3M /dev/urandom >small/z",
		);
		const before = tree(world.workspace);
		const full = [
			"--dev-bind",
			"/",
			"/",
			"--size",
			"1048576",
			"--tmpfs",
			world.path("small"),
			controller,
			"apply",
			"--yes",
		];
		assert.match(
			(await world.run(which("bwrap"), full, { detached: true })).stderr,
			/small\/z: No space left.*rolled back/,
		);
		assert.deepEqual(tree(world.workspace), before);
		await piSbxSays(world, "apply", "--yes");
		const applied = tree(world.workspace);

		const dice = new Dice("kills");
		let cuts = 0;
		for (let round = 0; round < 6 || cuts === 0; round++) {
			await piSbxSays(world, "undo", "--yes");
			assert.deepEqual(tree(world.workspace), before);
			let events = 1 + dice.below(600);
			const child = startPiSbx(world, ["apply", "--yes"]);
			const watcher = watch(world.path("a"), () => --events === 0 && child.kill("SIGKILL"));
			await once(child, "exit");
			watcher.close();
			if (/cut off during an apply.*now finished/.test((await piSbx(world, ["copies"])).stderr)) cuts++;
			assert.deepEqual(tree(world.workspace), applied);
			assert.ok(round < 30, "no kill came in time");
		}
	});
});
