// Git in the built-in sandbox: what of its config reaches the host, and commands that pass a protected path.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, renameSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import {
	AS_ORDINARY_USER,
	controllerWith,
	fails,
	git,
	LOCAL,
	localPi,
	makeRepository,
	restarted,
	setPolicy,
	staysInside,
	succeeds,
} from "./local/index.ts";
import { piSbxSays } from "./support/command-line.ts";
import { succeed, until, World, writeFiles } from "./support/index.ts";

const ordinaryPi = (world: World) => localPi(world, { env: controllerWith(world, AS_ORDINARY_USER) });

describe("git in the built-in sandbox", { concurrency: 2 }, () => {
	test("has a config of its own, of which listed keys come back", { concurrency: 1 }, async (t) => {
		const world = new World(t, { files: { "a.txt": "one\n" } });
		await makeRepository(world);
		const pi = await ordinaryPi(world);
		const onHost = async (key: string) => (await world.run("git", ["config", "--local", key])).stdout.trim();
		const answered = async (command: string, option: number, shown: RegExp) => {
			const output = succeeds(pi, command);
			const dialog = await pi.nextDialog();
			assert.match(dialog.title, shown);
			dialog.answer(dialog.options[option]);
			return output;
		};

		await t.test("a new remote and an upstream pass, and no other key of the same command", async () => {
			const command = `git remote add origin https://one.test/r && git config core.fsmonitor ./x &&
				git config branch.main.remote origin && git config branch.main.merge refs/heads/main`;
			assert.match(
				await succeeds(pi, command),
				/only in the sandbox, until it restarts: core\.fsmonitor\.]$/,
			);
			assert.deepEqual(
				await Promise.all(["remote.origin.url", "branch.main.remote", "core.fsmonitor"].map(onHost)),
				["https://one.test/r", "origin", ""],
			);
			assert.equal(
				await succeeds(pi, "git config core.fsmonitor && git config --unset core.fsmonitor"),
				"./x",
			);
			assert.deepEqual([pi.dialogs, pi.warnings], [[], []]);
		});

		await t.test("a changed, local or ext:: URL asks first", async () => {
			const change = "git remote set-url origin https://two.test/r";
			const shown = /remote\.origin\.url = https:\/\/two\.test\/r, in place of https:\/\/one\.test\/r/;
			assert.match(await answered(change, 0, shown), /only if the user approves.*remote\.origin\.url/);
			await answered("git remote add ext 'ext::sh -c x'", 0, /ext\.url = ext::sh -c x/);
			assert.equal(
				await git(world, "remote", "-v"),
				"origin\thttps://one.test/r (fetch)\norigin\thttps://one.test/r (push)",
			);
			assert.equal(await answered("git remote add near ../near", 1, /near\.url = \.\.\/near/), "(no output)");
			assert.equal(await onHost("remote.near.url"), "../near");
		});

		await t.test("renaming that remote asks nothing, and `git init` leaves file modes on", async () => {
			await succeeds(pi, "git remote rename near close && git config --remove-section remote.ext");
			assert.equal(await onHost("remote.close.url"), "../near");
			await succeeds(pi, "git remote rename close again");
			assert.match(await succeeds(pi, "git init -q"), /core\.fileMode off\. It is on again/);
			assert.deepEqual(
				[await onHost("core.filemode"), await succeeds(pi, "git config core.filemode")],
				["true", "true"],
			);
			await succeeds(pi, "git config core.filemode false");
			assert.deepEqual([await onHost("core.filemode"), pi.dialogs.length], ["false", 3]);
		});

		await t.test("a remote with no URL on the host is no upstream there", async () => {
			await succeeds(pi, "git config branch.main.remote planted");
			assert.equal(await onHost("branch.main.remote"), "origin");
		});

		await t.test("a copy of the project has a config of its own", async () => {
			await succeeds(
				pi,
				"cp -r . /tmp/copy && cd /tmp/copy && git remote remove again && git config user.name Copy",
			);
			assert.deepEqual([await onHost("remote.again.url"), await onHost("user.name")], ["../near", ""]);
		});

		await t.test("a push that Git LFS has no hook for gets a note", async () => {
			const push = "git init -q --bare /tmp/bare && git push -q /tmp/bare main";
			assert.equal(await succeeds(pi, push), "(no output)");
			world.write({ ".git/lfs/objects/ab/": "" });
			assert.match(await succeeds(pi, push), /no pre-push hook.*git lfs push/);
			assert.doesNotMatch(await succeeds(pi, "git stash push"), /pi-sbx/);
		});

		await t.test("the host's changes come in, and a broken copy is reset", async () => {
			await git(world, "config", "user.name", "Changed");
			assert.equal(await succeeds(pi, "git config user.name"), "Changed");
			assert.match(await succeeds(pi, "echo '[' >>.git/config"), /was not valid, and has been reset/);
			assert.equal(await succeeds(pi, "git config user.name"), "Changed");
			assert.deepEqual(pi.warnings, []);
		});

		await t.test("removing a remote and adding it again asks too, even after a restart", async () => {
			await succeeds(pi, "git config --remove-section remote.origin");
			await pi.untilNotice(/removed this from git's config: remote\.origin\.url = https:\/\/one/, "warning");
			await restarted(pi, () => pi.command("/sbx on"));
			await answered("git remote add origin https://three.test/r", 0, /three\.test/);
			assert.equal(await onHost("remote.origin.url"), "");
		});

		await t.test("a job's change comes back when Pi quits", async () => {
			await succeeds(
				pi,
				"(until [ -e go ]; do sleep 0.05; done; git config pull.ff only; rm go) >/dev/null 2>&1 &",
			);
			world.write({ go: "" });
			await until(() => !existsSync(world.path("go")));
			await pi.close();
			await until(async () => (await onHost("pull.ff")) === "only");
		});
	});

	test("can be searched from its root, with its config and that file's copy", async (t) => {
		const world = new World(t, { files: { "a.txt": "needle\n", link: { link: "a.txt" } } });
		await makeRepository(world);
		await git(world, "config", "user.name", "needle");
		const pi = await ordinaryPi(world);
		const said = async (tool: string, input: object) => (await pi.call(tool, input)).text;
		assert.equal(await said("grep", { pattern: "absent-everywhere" }), "No matches found");
		assert.match(
			await said("grep", { pattern: "needle$" }),
			/^(\.git\/(\.pi-sbx\/)?config:\d+: \tname = needle\n){2}a\.txt:1: needle$/,
		);
		assert.equal(await said("find", { pattern: "config" }), ".git/.pi-sbx/config\n.git/config");
		assert.match(await said("ls", { path: ".git" }), /^config$/m);
		assert.match(await said("read", { path: ".git/config" }), /name = needle/);
	});

	test("has a new submodule's config and hooks checked and sealed before the next call", async (t) => {
		const world = new World(t, { files: { "a.txt": "one\n" } });
		await makeRepository(world);
		const pi = await ordinaryPi(world);
		const store = world.path(".git/modules/part");
		const [made, later] = await pi.startSteps(
			[
				[
					"bash",
					{
						command: `mkdir .git/modules && git init -q --separate-git-dir ${store} part &&
				git -C part config core.fsmonitor 'touch ran' && git -C part remote add origin https://one.test/r &&
				echo 'touch ran' >${store}/hooks/post-commit && chmod +x ${store}/hooks/post-commit`,
					},
				],
			],
			[["bash", { command: `touch ${store}/hooks/pre-commit` }]],
		).results;
		assert.match(made.text, /now end in \.from-sandbox.*part\/config, .*hooks\/post-commit/);
		assert.match(later.text, /Read-only.*git's hooks/s);
		await staysInside(pi, join(store, "config"));
		await git(world, "-C", "part", "commit", "--allow-empty", "-m", "On the host");
		assert.equal(existsSync(world.path("part/ran")), false);
		assert.equal(await git(world, "-C", "part", "remote", "get-url", "origin"), "https://one.test/r");

		// One that the user makes while nothing runs is only sealed.
		await git(world, "init", "--quiet", "--separate-git-dir", ".git/modules/own", "own");
		world.write({ ".git/modules/own/hooks/pre-commit": "#!/bin/sh\n" });
		const warnings = pi.warnings.length;
		await fails(pi, "echo x >>.git/modules/own/hooks/pre-commit", /Read-only/);
		assert.equal(world.read(".git/modules/own/hooks/pre-commit"), "#!/bin/sh\n");
		assert.deepEqual(pi.warnings.slice(warnings), []);
	});

	test("has a new submodule checked whatever keeps it from being sealed", { concurrency: 1 }, async (t) => {
		const world = new World(t, { files: { "a.txt": "one\n" } });
		await makeRepository(world);
		const pi = await ordinaryPi(world);
		const plant = (name: string) =>
			`mkdir -p .git/modules && git init -q --separate-git-dir .git/modules/${name} ${name} &&
			git -C ${name} config core.pager cat && git -C ${name} remote add origin https://one.test/r &&
			echo true >.git/modules/${name}/hooks/post-commit`;
		const wasChecked = async (name: string) => {
			const hooks = readdirSync(world.path(`.git/modules/${name}/hooks`)).filter(
				(hook) => !/sample$/.test(hook),
			);
			assert.deepEqual(hooks, ["post-commit.from-sandbox"]);
			const keys = await git(world, "-C", name, "config", "--local", "--get-regexp", "pager|url");
			assert.equal(keys, "remote.origin.url https://one.test/r");
			await pi.untilNotice(RegExp(`now end in .from-sandbox.*${name}/hooks/post-commit`), "warning");
		};

		const restarts = async (command: string) => {
			const since = pi.footers.length;
			await pi.call("bash", { command });
			await pi.untilFooter("sbx: reconnecting: local", since);
			await pi.ready("local");
		};

		await t.test("a restart that the same command causes", async () => {
			const python = world.folder("python");
			await succeeds(pi, `${plant("one")} && mkdir .venv && echo 'home = ${python}' >.venv/pyvenv.cfg`);
			await wasChecked("one");
			await restarts("rm -r .venv");
			await wasChecked("one");
		});

		await t.test("more submodules than the limit", async () => {
			const many = "for i in $(seq 2001); do echo .git/modules/many/$i; done";
			await succeeds(pi, `${plant("two")} && mkdir -p $(${many}) && touch $(${many} | sed 's,$,/HEAD,')`);
			await wasChecked("two");
			await fails(pi, "true", /was not run.*over 2000 submodules/);
			rmSync(world.path(".git/modules/many"), { recursive: true });
			await fails(pi, "touch .git/modules/two/hooks/pre-commit", /Read-only/);
			await wasChecked("two");
		});

		await t.test("the end of the sandbox, after a job has made it", async () => {
			await succeeds(
				pi,
				`(until [ -e go ]; do sleep 0.05; done; ${plant("three")}; touch made; sleep 600) &>/dev/null &`,
			);
			world.write({ go: "" });
			await until(() => existsSync(world.path("made")));
			await restarted(pi, () => pi.command("/sbx on"));
			await wasChecked("three");
		});

		await t.test("a move of the project while the command runs", async () => {
			const call = pi.start("bash", {
				command: `${plant("four")}; echo planted; until [ -e moved ]; do sleep 0.05; done`,
			});
			await call.untilOutput(/planted/);
			renameSync(world.workspace, `${world.workspace}.moved`);
			writeFiles(`${world.workspace}.moved`, { moved: "" });
			await call.result;
			renameSync(`${world.workspace}.moved`, world.workspace);
			await wasChecked("four");
			await fails(pi, "touch .git/modules/four/hooks/pre-commit", /Read-only/);
		});

		await t.test("but not one of a project that the host has put in its place", async () => {
			await succeeds(pi, "sleep 600 &>/dev/null &");
			renameSync(world.workspace, `${world.workspace}.old`);
			world.write({ ".git/modules/own/HEAD": "", ".git/modules/own/hooks/pre-commit": "" });
			await git(world, "init", "--quiet");
			await restarts("true");
			assert.deepEqual(readdirSync(world.path(".git/modules/own/hooks")), ["pre-commit"]);
		});
	});

	test("finishes a clone that other calls come in the middle of, and then seals it", async (t) => {
		const world = new World(t);
		const pi = await ordinaryPi(world);
		const after = (name: string) => `until [ -e /tmp/${name} ]; do sleep 0.05; done`;
		const command = `git init -q && touch /tmp/begun && ${after("go")} && test ! -L .git/config && touch .git/hooks/late.sample`;
		const turn = pi.startSteps([
			["bash", { command }],
			["bash", { command: after("begun") }],
		]);
		await pi.untilRecord(({ type }) => type === "tool_execution_end");
		await pi.shell("touch /tmp/go");
		assert.deepEqual(
			(await turn.results).map(({ isError }) => isError),
			[false, false],
		);
		await fails(pi, "touch .git/hooks/pre-commit", /Read-only/);
	});

	test("has a worktree's own config checked, and spares one that the host adds during a command", async (t) => {
		const world = new World(t, { files: { "a/a": "", "b/b": "" } });
		await makeRepository(world);
		await git(world, "sparse-checkout", "set", "a");
		const pi = await ordinaryPi(world);
		assert.equal(await succeeds(pi, "git worktree add -qb tree .tree && ls .tree"), "a");
		assert.match(
			await succeeds(pi, "git -C .tree config --worktree core.pager cat"),
			/now end in \.from-sandbox.*config\.worktree/,
		);
		assert.equal((await world.run("git", ["-C", ".tree", "config", "core.pager"])).stdout, "");

		const sealed = "until [ -e .git/worktrees/late ] && [ ! -w .git/worktrees/late ]; do sleep 0.05; done";
		const call = pi.start("bash", { command: `echo waiting; ${sealed}; git worktree prune` });
		await call.untilOutput(/waiting/);
		await git(world, "worktree", "add", "--quiet", join(world.root, "late"));
		await call.result;
		assert.equal(await git(world, "-C", join(world.root, "late"), "branch", "--show-current"), "late");
	});

	test("commits no change to a hidden file", async (t) => {
		const files = {
			"a.txt": "one\n",
			".env": "secret",
			"config/key": "secret",
			"config/deep/key": "secret",
			"config/public/a": "open",
			"vault/key": "secret",
		};
		const world = new World(t, { files });
		await makeRepository(world);
		setPolicy(world, { filesystem: { denyRead: [".env", "config", "vault"], allowRead: ["config/public"] } });
		const pi = await ordinaryPi(world);
		const committed = () => git(world, "show", "--format=", "--name-status");
		await succeeds(pi, "echo two >>a.txt && git commit -qam Second");
		assert.equal(await committed(), "M\ta.txt");
		await succeeds(pi, "echo 3 >>a.txt && git stash -q && git stash pop -q && git reset -q --hard");
		await fails(pi, "ls vault || cat vault/key", /(Permission denied.*){2}/s);

		world.write({ "config/later": "secret" });
		await git(world, "add", ".");
		await git(world, "commit", "--quiet", "--message=Later");
		await succeeds(pi, "touch b.txt && git add -A && git commit -qm Third");
		assert.equal(await committed(), "A\tb.txt");
		for (const path of [".env", "config/key", "config/later"])
			await fails(pi, `cat ${path}`, /Permission denied.*hides/s);
		assert.equal(await git(world, "status", "--porcelain"), "");
	});

	test("commits past a hidden file that a checkout wrote in the same tick as the index", async (t) => {
		const world = new World(t, { files: { "a.txt": "one\n", "b.txt": "one\n", ".env": "secret" } });
		await makeRepository(world);
		setPolicy(world, { filesystem: { denyRead: [".env"] } });
		const checkOut = async (second: number, then: string) => {
			const touch = `touch -d @${second}.25`;
			const script = `${touch} *.txt .env && git update-index --refresh && ${then} && ${touch} *.txt .git/index`;
			await succeed("sh", ["-c", script], { cwd: world.workspace, env: world.env });
		};
		await checkOut(1_700_000_000, "touch -d @1700000000.5 untracked.log");
		await piSbxSays(world, "run", "--sbx=local", "sh", "-c", "echo two >>a.txt && git commit -qam Second");
		assert.equal(await git(world, "show", "--format=", "--name-status"), "M\ta.txt");

		// One that was saved anew in that tick keeps the index's time where it is.
		await checkOut(1_700_000_001, "sed -i s/one/two/ b.txt");
		await piSbxSays(world, "run", "--sbx=local", "true");
		assert.equal(statSync(world.path(".git/index")).mtimeMs, 1_700_000_001_250);
	});

	test("fetches with a filter, and the host's git can then get the rest, or is told how", async (t) => {
		const world = new World(t, { files: { "a.txt": "one\n", ".gitignore": "remote\n" } });
		await makeRepository(world);
		await git(world, "clone", "--quiet", ".", "remote");
		await git(world, "-C", "remote", "config", "uploadpack.allowFilter", "true");
		await git(world, "remote", "add", "origin", `file://${world.path("remote")}`);
		const pi = await localPi(world);
		const fetch = async (text: string, option: number) => {
			world.write({ "remote/a.txt": text });
			await git(world, "-C", "remote", "commit", "--quiet", "--all", "--message=More");
			const output = succeeds(pi, "git fetch -q --filter=blob:none origin");
			const dialog = await pi.nextDialog();
			assert.match(dialog.title, /remote\.origin\.promisor = true/);
			dialog.answer(dialog.options[option]);
			await output;
		};

		await fetch("refused", 0);
		await pi.untilNotice(/lacks objects.*`git config remote.NAME.promisor true`/, "warning");
		await git(world, "config", "remote.origin.promisor", "true");
		await git(world, "merge", "--quiet", "origin/main");
		assert.equal(world.read("a.txt"), "refused");

		await git(world, "config", "--remove-section", "remote.origin");
		await git(world, "remote", "add", "origin", `file://${world.path("remote")}`);
		await restarted(pi, () => pi.command("/sbx on"));
		await fetch("approved", 1);
		await git(world, "merge", "--quiet", "origin/main");
		assert.equal(world.read("a.txt"), "approved");
		await pi.close();

		// With nobody to ask, a renamed remote keeps those keys, and another comes back without them.
		const unattended = (script: string) => piSbxSays(world, "run", "--sbx=local", "sh", "-ec", script);
		const remotes = () => git(world, "config", "--get-regexp", "^remote.*(url|promisor)");
		await unattended("git remote rename origin old");
		assert.match(await remotes(), /old\.promisor true/);
		await unattended(
			"git remote remove old; git remote add fork https://fork.test/r; git config remote.fork.promisor true",
		);
		assert.equal(await remotes(), "remote.fork.url https://fork.test/r");
	});

	test("spares 205 worktrees and seals 220 submodules", async (t) => {
		const world = new World(t, { files: { "a.txt": "one\n" } });
		await makeRepository(world);
		for (let index = 0; index < 220; index++) {
			world.write({
				[`.git/modules/m${index}/HEAD`]: "ref: refs/heads/main\n",
				[`.git/modules/m${index}/config`]: "",
			});
			if (index >= 205) continue;
			const [tree, store] = [join(world.root, `trees/w${index}`), world.path(`.git/worktrees/w${index}`)];
			writeFiles(tree, { ".git": `gitdir: ${store}\n` });
			writeFiles(store, {
				HEAD: "ref: refs/heads/main\n",
				index: readFileSync(world.path(".git/index")),
				commondir: "../..\n",
				gitdir: `${tree}/.git\n`,
			});
		}
		const pi = await ordinaryPi(world);
		assert.equal(await succeeds(pi, "git gc -q"), "(no output)");
		await pi.call("bash", { command: "git worktree prune" });
		assert.equal(readdirSync(world.path(".git/worktrees"), { recursive: true }).length, 205 * 5);
		const open =
			"for m in .git/modules/*; do [ -L $m/config ] && ! touch $m/hooks/x 2>/dev/null || echo $m; done";
		assert.equal(await succeeds(pi, open), "(no output)");

		for (let index = 220; index < 2000; index++) world.write({ [`.git/modules/m${index}/HEAD`]: "" });
		await fails(pi, "true", /was not run.*over 2000 submodules and worktrees/);
	});

	test("cleans and stashes past the empty .pi, which a new project does not get", {
		concurrency: 1,
	}, async (t) => {
		const world = new World(t);
		const pi = await ordinaryPi(world);
		await succeeds(pi, "git init -qb main && git config user.name A && git config user.email a@a.test");
		assert.equal(await succeeds(pi, "ls -A"), ".git");
		await succeeds(pi, "echo build >.gitignore && git add -A && git commit -qm First");
		await fails(pi, "mkdir .pi/extensions", /Read-only/);
		await succeeds(
			pi,
			"mkdir build && touch build/a new && git stash -aq && git stash pop -q && git add -A && git clean -fdxq",
		);
		assert.equal(await succeeds(pi, "git status --porcelain && git commit -qm Second"), "A  new");
		assert.deepEqual(pi.warnings, []);

		await t.test("and shows what the user puts there", async () => {
			world.write({ ".pi/prompts/r.md": "one\n" });
			assert.equal(await succeeds(pi, "cat .pi/prompts/r.md && git status --porcelain"), "one\n?? .pi/");
		});

		await t.test("and the user is told of a merge that it could make only half of", async () => {
			await git(world, "add", ".");
			await git(world, "commit", "--quiet", "--message=Prompt");
			world.write({ ".pi/prompts/r.md": "two\n", new: "two\n" });
			await git(world, "commit", "--quiet", "--all", "--message=Both");
			await git(world, "switch", "--quiet", "--create", "behind", "HEAD~");
			await pi.call("bash", { command: "git merge main" });
			await pi.untilNotice(/Git could not update \.pi\/prompts\/r\.md.*only part of that change/, "warning");
		});
	});

	test("adds everything in a project whose ignore file names .pi again", async (t) => {
		const world = new World(t, { files: { ".gitignore": ".*\n!.gitignore\n!.pi/\n" } });
		await makeRepository(world);
		assert.equal(
			await succeeds(await localPi(world), "touch a && git add -A && git status --porcelain"),
			"A  a",
		);
	});

	test("works with a separate git directory once that is allowed, and its hooks stay shut", async (t) => {
		const world = new World(t, { files: { "a.txt": "one\n" } });
		await makeRepository(world);
		const store = join(world.root, "store");
		await git(world, "init", "--quiet", "--separate-git-dir", store);
		const pi = await localPi(world);
		await pi.untilNotice(/allow --write/, "warning");
		await restarted(pi, () => pi.command(`/sbx allow --session --write ${store}`));
		await succeeds(pi, "git commit -q --allow-empty -m Second");
		await fails(pi, `touch ${store}/hooks/pre-commit`, /Read-only/);
		await staysInside(pi, join(store, "config"));
	});
});

test("installed packages get no mount for a denyWrite, and a denyRead there names its exemption", async (t) => {
	const world = new World(t, {
		files: {
			"own.pem": "",
			"node_modules/a/ca.pem": "",
			".venv/lib/site-packages/b/ca.pem": "",
			"node_modules/@s/c/test/.env": "sample",
		},
	});
	setPolicy(world, { filesystem: { denyWrite: ["**/*.pem"], denyRead: ["**/.env"] } });
	const pi = await localPi(world);
	assert.match((await pi.call("write", { path: "node_modules/a/ca.pem", content: "" })).text, /denyWrite/);
	await fails(pi, "rm own.pem", /busy.*denyWrite "\*\*\/\*\.pem"/s);
	await succeeds(pi, "rm -r node_modules/a .venv && mkdir node_modules/a && touch node_modules/a/ca.pem");
	await succeeds(pi, "rm -r node_modules/a");
	await fails(pi, "rm -r node_modules", /denyRead "\*\*\/\.env".*`\/sbx allow \.\/node_modules\/@s\/c`/);
	await restarted(pi, () => pi.command("/sbx allow --session ./node_modules/@s/c"));
	assert.equal((await pi.call("read", { path: "node_modules/@s/c/test/.env" })).text, "sample");
	await succeeds(pi, "rm -r node_modules");
	assert.deepEqual(pi.warnings, []);
});

test("a project that its user cannot write gets one warning with the cause", async (t) => {
	const world = new World(t, { files: { "a.txt": "one\n" } });
	// Only root can give a folder away. For any other user it is their own, and read-only.
	const isRoot = process.getuid() === 0;
	await world.run(isRoot ? "chown" : "chmod", ["-R", isRoot ? "4242" : "a-w", world.workspace]);
	const pi = await world.startPi({ args: LOCAL });
	await pi.untilNotice(isRoot ? /belongs to uid 4242.*Start Pi as uid 4242/s : /but not write it/, "warning");
	await succeeds(pi, "cat a.txt");
	assert.equal(pi.warnings.length, 1);
});
