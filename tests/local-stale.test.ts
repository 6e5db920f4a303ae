// The host changes what the built-in sandbox's mounts and rules were made from.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import {
	AS_ORDINARY_USER,
	controllerWith,
	fails,
	git,
	localPi,
	makeRepository,
	restarted,
	setPolicy,
	staysInside,
	succeeds,
} from "./local/index.ts";
import { until, World, writeFiles } from "./support/index.ts";

/** As editors save. */
function replace(path: string, content: string): void {
	writeFiles("/", { [`${path}.draft`]: content });
	renameSync(`${path}.draft`, path);
}

describe("the built-in sandbox follows the host", { concurrency: 2 }, () => {
	test("without a restart", { concurrency: 1 }, async (t) => {
		const world = new World(t, { files: { "plain.txt": "secret", "deep/a": "" } });
		writeFiles(world.home, { "todo.md": "one", "reference/fact": "old" });
		const home = (name: string) => join(world.home, name);
		setPolicy(world, {
			filesystem: {
				allowWrite: ["~/todo.md"],
				allowRead: ["~/reference", "~/later"],
				denyRead: ["**/.env", "token", "keys"],
			},
		});
		const pi = await localPi(world, { env: controllerWith(world, AS_ORDINARY_USER) });
		await succeeds(pi, "touch /tmp/kept ~/.npm/old");

		await t.test("an edit lands in a file that the host's editor has saved", async () => {
			replace(home("todo.md"), "two");
			await pi.call("edit", { path: "~/todo.md", edits: [{ oldText: "two", newText: "three" }] });
			assert.equal(readFileSync(home("todo.md"), "utf8"), "three");
			await fails(pi, "sed -i s/e/E/ ~/todo.md", /busy.*is shared by itself/s);
		});

		await t.test("a folder that is made anew is the new one, and still read-only", async () => {
			rmSync(home("reference"), { recursive: true });
			writeFiles(world.home, { "reference/fact": "new" });
			await fails(pi, "cat ~/reference/fact; touch ~/reference/a", /^newtouch.*Read-only/);
		});

		await t.test("caches that the user deletes are kept again", async () => {
			rmSync(home(".cache/pi-sbx"), { recursive: true });
			assert.equal(await succeeds(pi, "touch ~/.npm/new && ls ~/.npm"), "new");
			assert.match(readdirSync(home(".cache/pi-sbx"), { recursive: true }).join(), /npm\/new/);
		});

		await t.test(
			"what starts to match a denial is hidden from the next call, and no warning blames the sandbox",
			async () => {
				world.write({
					"deep/.env": "secret",
					"new/folder/.env": "secret",
					"keys/a": "secret",
					token: { link: "plain.txt" },
				});
				for (const path of ["deep/.env", "new/folder/.env", "keys/a", "plain.txt"])
					await fails(pi, `cat ${path}`, /Permission denied/);
				assert.deepEqual(pi.warnings, []);
			},
		);

		await t.test("also in the middle of a turn", async () => {
			const turn = pi.startSteps(
				[["bash", { command: "echo waiting; until [ -e go ]; do sleep 0.05; done" }]],
				[["bash", { command: "cat new/folder/more/.env" }]],
			);
			await turn.untilOutput(/waiting/);
			world.write({ "new/folder/more/.env": "secret", go: "" });
			assert.match((await turn.results)[1].text, /Permission denied/);
			await pi.untilNotice(/match a deny rule.*\n {2}new\/folder\/more\/\.env\n/, "warning");
		});

		await t.test("what only a restart brings in is reported, once", async () => {
			const earlier = pi.warnings.length;
			writeFiles(world.home, { "later/a": "", ".gitconfig": "[user]\n\tname = New\n" });
			for (const _ of [1, 2]) await succeeds(pi, "test -e /tmp/kept");
			assert.equal(pi.warnings.length, earlier + 1);
			assert.match(pi.warnings.at(-1), /\n {2}~\/\.gitconfig\n {2}~\/later\n`\/sbx on` restarts/);
			await restarted(pi, () => pi.command("/sbx on"));
			assert.equal(await succeeds(pi, "ls ~/later; git config user.name"), "a\nNew");
		});
	});

	test("with a restart, when the project or an allowed symlink is replaced", async (t) => {
		const world = new World(t, { files: { "a.txt": "one\n", ".env": "secret" } });
		await makeRepository(world);
		writeFiles(world.home, { "v1/": "", "v2/": "", current: { link: "v1" } });
		setPolicy(world, { filesystem: { denyRead: [".env"], allowWrite: ["~/current"] } });
		const pi = await localPi(world);
		const old = `${world.workspace}.old`;
		renameSync(world.workspace, old);
		assert.match(
			(await pi.call("write", { path: "b.txt", content: "" })).text,
			/was not run.*no longer exists on the host/,
		);

		assert.equal(
			(await world.run("git", ["clone", "--quiet", old, world.workspace], { cwd: world.root })).code,
			0,
		);
		assert.equal((await pi.call("write", { path: "b.txt", content: "new" })).isError, false);
		assert.deepEqual([world.read("b.txt"), existsSync(join(old, "b.txt"))], ["new", false]);
		await fails(pi, "cat .env", /Permission denied.*sandbox has to restart.*jobs ended/s);
		await staysInside(pi, world.path(".git/config"));

		writeFiles(world.home, { current: { link: "v2" } });
		await succeeds(pi, "touch ~/current/made");
		assert.deepEqual(
			[readdirSync(join(world.home, "v1")), readdirSync(join(world.home, "v2"))],
			[[], ["made"]],
		);
	});

	test("when a protected path is renamed, which stays protected, and which git does not take for deleted", async (t) => {
		const world = new World(t, {
			files: { a: "", "secrets/k": "secret", "deploy/x": "", ".env": "secret", ".gitignore": ".env*" },
		});
		await makeRepository(world);
		setPolicy(world, { filesystem: { denyRead: ["secrets", ".env"], denyWrite: ["deploy"] } });
		const pi = await localPi(world, { env: controllerWith(world, AS_ORDINARY_USER) });
		await succeeds(pi, "touch /tmp/kept");
		await git(world, "mv", "secrets", "old secrets");
		await git(world, "mv", "deploy", "deploy.old");
		renameSync(world.path(".env"), world.path(".env~"));
		await fails(pi, "cat .env~", /still protects .env~, since the host has moved/);
		await fails(pi, "touch deploy.old/y", /still protects deploy.old\/y/);
		assert.match((await pi.call("read", { path: ".env~" })).text, /still protects/);
		assert.match(pi.warnings.join(), /\n {2}.env~\n {2}deploy.old\n {2}old secrets\n`\/sbx on` restarts/);

		await git(world, "mv", "old secrets/k", "old secrets/key");
		world.write({ "old secrets/new": "" });
		await git(world, "add", "--all");
		await git(world, "commit", "--quiet", "--message=Move");
		await succeeds(pi, "echo b >>a; git commit -qam Change");
		assert.equal(await git(world, "show", "--name-status", "--format="), "M\ta");

		renameSync(world.path(".env~"), world.path(".env"));
		world.write({ ".env~": "plain" });
		assert.equal(await succeeds(pi, "test -e /tmp/kept && ! cat .env 2>/dev/null && cat .env~"), "plain");
	});

	test("with 1,500 allowed files, and refuses over 2,000 denied ones by naming the limit", async (t) => {
		const world = new World(t, { files: { a: "" } });
		const many = (count: number, ending: string) =>
			Object.fromEntries(Array.from({ length: count }, (_, index) => [`many/${index}.${ending}`, "."]));
		writeFiles(world.home, { ...many(1500, "md"), "many/other": "" });
		setPolicy(world, { filesystem: { allowRead: ["~/many/*.md"], denyRead: ["**/*.key"] } });
		const pi = await localPi(world);
		assert.equal(await succeeds(pi, "cat ~/many/* | wc -c; ls ~/many | wc -l"), "1500\n1500");
		world.write(many(2001, "key"));
		await fails(pi, "true", /was not run.*over 2000 names/);
		rmSync(world.path("many"), { recursive: true });
		await succeeds(pi, "true");
	});
});

test("approvals and caches follow a project into its subfolders and worktrees, and no further", async (t) => {
	const world = new World(t, { files: { "sub/a": "" } });
	await makeRepository(world);
	const [shared, stored] = ["shared", "stored"].map((name) => world.folder(name, { file: name }));
	const linked = join(world.root, "linked");
	await git(world, "worktree", "add", "--quiet", linked);
	// As release 0.1.0 stored it, by the folder in which Pi started.
	const line = { allow: { read: stored }, project: world.path("sub") };
	writeFiles(world.agentDir, { "pi-sbx/approvals.jsonl": `${JSON.stringify(line)}\n` });
	const look = `cat ${shared}/file ${stored}/file ~/.npm/file 2>/dev/null; echo .`;

	const first = await localPi(world, { cwd: world.path("sub") });
	await restarted(first, () => first.command(`/sbx allow --project ${shared}`));
	assert.equal(await succeeds(first, `printf cached >~/.npm/file; ${look}`), "sharedstoredcached.");
	assert.equal(await succeeds(await localPi(world, { cwd: linked }), look), "sharedcached.");
	const pretender = world.folder("pretender", { ".git": `gitdir: ${world.path(".git/worktrees/linked")}\n` });
	assert.equal(await succeeds(await localPi(world, { cwd: pretender }), look), ".");
});

test("the warning about changed files skips what the user did or approved while nothing ran", async (t) => {
	const world = new World(t, { files: { "a.txt": "one\n" } });
	await makeRepository(world);
	const pi = await localPi(world);
	for (const [index, act] of [
		() => pi.chat(),
		() => pi.shell("true"),
		() => succeeds(pi, "true"),
	].entries()) {
		world.write({ [`.git/hooks/own-${index}`]: "", ".envrc": `${index}` });
		await act();
		await pi.chat();
	}
	const turn = pi.startSteps(
		[["bash", { command: "true" }]],
		[["write", { path: ".envrc", content: "approved", execution_target: "host" }]],
		[["bash", { command: "true" }]],
	);
	(await pi.nextDialog()).answer(true);
	await turn.results;
	assert.deepEqual([world.read(".envrc"), pi.warnings], ["approved", []]);

	await succeeds(pi, "(until [ -e go ]; do sleep 0.05; done; echo job >.envrc; rm go) >/dev/null 2>&1 &");
	world.write({ go: "" });
	await until(() => !existsSync(world.path("go")));
	await pi.chat();
	await pi.untilNotice(/can run code on your computer:\n {2}\.envrc/, "warning");
});
