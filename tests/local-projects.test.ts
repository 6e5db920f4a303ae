// Daily work in the built-in sandbox, with no policy file.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import { describe, test } from "node:test";
import { fails, git, localPi, makeRepository, staysInside, succeeds } from "./local/index.ts";
import { World, writeFiles } from "./support/index.ts";

const PROJECT = {
	"Cargo.toml": '[package]\nname = "sample"\nedition = "2021"\n\n[lib]\ndoctest = false\n',
	"src/lib.rs": "#[test]\nfn adds() {\n    assert_eq!(1 + 1, 2);\n}\n",
	"package.json": JSON.stringify({ scripts: { test: "node --test --test-reporter=tap" } }),
	"sum.test.js": 'require("node:test")("adds", () => require("node:assert").equal(1 + 1, 2));\n',
	"test_sum.py": "def test_adds(tmp_path):\n    (tmp_path / 'a').write_text('')\n    assert 1 + 1 == 2\n",
};

describe("in the built-in sandbox", { concurrency: 2 }, () => {
	test("cargo test, npm test and pytest run", async (t) => {
		const world = new World(t, { files: PROJECT });
		const rustup = process.env.RUSTUP_HOME ?? join(homedir(), ".rustup");
		if (existsSync(rustup)) writeFiles(world.home, { ".rustup": { link: rustup } });
		const pi = await localPi(world);
		assert.match(await succeeds(pi, "cargo test"), /test result: ok\. 1 passed/);
		assert.match(await succeeds(pi, "npm test"), /^# pass 1$/m);
		assert.match(await succeeds(pi, "pytest -q"), /^1 passed/m);
		assert.deepEqual([pi.warnings, pi.dialogs], [[], []]);
	});

	test("a toolchain in the home folder is read-only and on PATH, and each project keeps its own caches", async (t) => {
		const world = new World(t);
		writeFiles(world.home, {
			"sdk/bin/greet": '#!/bin/sh\ncat "$(dirname "$0")/../lib/greeting"\n',
			"sdk/lib/greeting": "hello",
			"sdk/token": "secret",
			".cache/hosts": "",
		});
		const env = { PATH: [join(world.home, "sdk/bin"), world.env.PATH].join(delimiter) };
		const first = await localPi(world, { env });
		assert.equal(await succeeds(first, "greet"), "hello");
		await fails(first, "touch ~/sdk/bin/planted", /Read-only/);
		await fails(first, "cat ~/sdk/token", /No such file/);
		await succeeds(first, "touch ~/.cache/kept ~/.npm/kept ~/.cargo/registry/kept ~/lost");
		await first.close();

		const look = "cd; find .cache .npm .cargo lost -type f 2>/dev/null | sort";
		assert.equal(await succeeds(await localPi(world), look), ".cache/kept\n.cargo/registry/kept\n.npm/kept");
		assert.equal(await succeeds(await localPi(world, { cwd: world.folder("other") }), look), "(no output)");
		assert.equal(existsSync(join(world.home, ".cache/kept")), false);
	});

	test("a linked worktree commits, and its repository's hooks and config stay protected", async (t) => {
		const world = new World(t, { files: { "a.txt": "one\n" } });
		await makeRepository(world);
		const cwd = join(world.root, "projects/linked");
		await git(world, "worktree", "add", "--quiet", "-b", "side", cwd);
		const pi = await localPi(world, { cwd });
		await succeeds(pi, "echo two >>a.txt && git commit -qam Linked");
		assert.equal(await git(world, "log", "-1", "--format=%s", "side"), "Linked");
		for (const path of ["hooks/pre-commit", "worktrees/linked/commondir"]) {
			await fails(pi, `echo x >>${world.path(".git")}/${path}`, /Read-only/);
		}
		await staysInside(pi, world.path(".git/config"));
		await fails(pi, "echo x >.git", /Read-only/);
		await fails(pi, `cat ${world.path("a.txt")}`, /No such file/);
		await succeeds(pi, "git worktree add -q /tmp/third && git -C /tmp/third commit -qm Third --allow-empty");
		assert.equal(await git(world, "log", "-1", "--format=%s", "third"), "Third");
	});

	test("pruning spares the worktrees that the sandbox cannot see, also one made later", async (t) => {
		const world = new World(t, { files: { "a.txt": "one\n" } });
		await makeRepository(world);
		const add = (name) => git(world, "worktree", "add", "--quiet", "-b", name, join(world.root, name));
		await add("early");
		const pi = await localPi(world);
		await add("late");
		await succeeds(pi, "git worktree add -q /tmp/own && rm -r /tmp/own");
		// Git's own order of deletion depends on the file system.
		await pi.call("bash", { command: "git worktree prune; rm -f .git/worktrees/*/{HEAD,index}" });
		for (const name of ["early", "late"])
			assert.equal(
				await git(world, "-C", join(world.root, name), "status", "--short", "--branch"),
				`## ${name}`,
			);
		assert.equal(await succeeds(pi, "ls .git/worktrees"), "early\nlate");
		await git(world, "worktree", "remove", "late");
		await succeeds(pi, "true");
		await succeeds(pi, "git worktree add -q /tmp/late && git -C /tmp/late commit -qm Two --allow-empty");
	});

	test("a submodule commits, from above and from within, and its hooks and config stay protected", async (t) => {
		const world = new World(t, { files: { "a.txt": "one\n" } });
		await makeRepository(world);
		await git(world, "-c", "protocol.file.allow=always", "submodule", "add", world.workspace, "part");
		for (const cwd of [world.workspace, world.path("part")]) {
			const pi = await localPi(world, { cwd });
			await succeeds(pi, `git -C ${world.path("part")} commit -q --allow-empty -m ${cwd}`);
			assert.equal(await git(world, "-C", "part", "log", "-1", "--format=%s"), cwd);
			await fails(pi, `echo x >>${world.path(".git/modules/part")}/hooks/pre-commit`, /Read-only/);
			await staysInside(pi, world.path(".git/modules/part/config"));
		}
	});

	test("a .git that points at someone else's repository does not bring it in", async (t) => {
		const world = new World(t);
		await makeRepository(world);
		const cwd = world.folder("pretender", { ".git": `gitdir: ${world.path(".git")}\n` });
		const pi = await localPi(world, { cwd });
		await pi.untilNotice(/does not name this worktree as its own/, "warning");
		await fails(pi, `ls ${world.path(".git")}`, /No such file/);
	});

	test("a folder of a repository commits, and writes only itself", async (t) => {
		const world = new World(t, { files: { "top.txt": "top", "part/a.txt": "one\n" } });
		await makeRepository(world);
		const pi = await localPi(world, { cwd: world.path("part") });
		await succeeds(pi, "echo two >>a.txt && git commit -qam Part");
		assert.equal(await git(world, "show", "--format=%s", "--name-only"), "Part\n\npart/a.txt");
		await fails(pi, "echo x >>../top.txt", /Read-only.*cannot write .*top\.txt.*allow --write/s);
		await staysInside(pi, world.path(".git/config"));
	});

	test("a repository that the sandbox makes is protected from the next call on", async (t) => {
		const world = new World(t);
		const pi = await localPi(world);
		await succeeds(pi, "git init -q && git config test.value kept");
		await staysInside(pi, world.path(".git/config"));
		await fails(pi, "touch .git/hooks/pre-commit", /Read-only/);
		assert.match(readFileSync(world.path(".git/config"), "utf8"), /value = kept/);
		await pi.untilNotice(/can run code on your computer:.*\.git\/config/s, "warning");

		assert.match(
			(await pi.call("write", { path: ".git/commondir", content: "." })).text,
			/does not allow writing/,
		);
		await succeeds(pi, "echo . >.git/commondir");
		await pi.untilNotice(/can run code on your computer:.*\.git\/commondir/s, "warning");
	});
});
