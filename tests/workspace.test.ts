// What is checked of the workspace on connecting, and by the doctor.
import assert from "node:assert/strict";
import { chmodSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { git, makeRepository, setPolicy } from "./local/index.ts";
import { controller, sandboxedPi, World } from "./support/index.ts";

async function doctor(world, cwd = world.workspace) {
	const { code, stdout } = await world.run(controller, ["doctor", "--json"], { cwd });
	const { checks } = JSON.parse(stdout);
	return { code, status: (name) => checks.find((check) => check.name === name)?.status };
}

/** Connects twice, and returns all warnings. */
async function warningsOf(world, cwd = world.workspace) {
	const pi = await (await world.startPi({ cwd })).ready();
	await pi.untilNotice(/./, "warning");
	const since = pi.footers.length;
	await pi.command("/sbx on");
	await pi.untilFooter("sbx: box", since);
	await pi.shell("git status");
	return pi.warnings;
}

describe("one warning, and the doctor, name", { concurrency: 2 }, () => {
	test("the repository to mount for a linked worktree", async (t) => {
		const world = new World(t);
		await makeRepository(world);
		const tree = join(world.root, "review");
		await git(world, "worktree", "add", "--quiet", tree);
		const sandbox = world.sbx.create({ mounts: [tree] });
		assert.deepEqual(await warningsOf(world, tree), [
			`Git does not work in the sandbox, because this worktree's repository lies outside it. Use a sandbox that also mounts ${world.path(".git")}, at that same path.`,
		]);
		const before = await doctor(world, tree);
		await sandbox.remove();
		world.sbx.create({ mounts: [tree, world.path(".git")] });
		const after = await doctor(world, tree);
		assert.deepEqual(
			[before.code, before.status("git"), after.code, after.status("git")],
			[1, "failed", 0, undefined],
		);
	});

	test("the repository of which only a subfolder is mounted", async (t) => {
		const world = new World(t, { files: { "src/a": "" } });
		await makeRepository(world);
		world.sbx.create({ mounts: [world.path("src")] });
		assert.match(
			(await warningsOf(world, world.path("src"))).join(),
			/^Git .* subfolder.* mounts \S+workspace\.$/,
		);
	});

	test("a repository that git does not trust", async (t) => {
		const world = new World(t);
		await makeRepository(world);
		world.sbx.create({ env: { GIT_TEST_ASSUME_DIFFERENT_OWNER: "1" } });
		assert.match(
			(await warningsOf(world)).join(),
			/^Git .* another user\. Run .*safe\.directory \S+workspace`[^,]*$/,
		);
	});

	test("a read-only mount", async (t) => {
		const world = new World(t);
		world.sbx.create({ mounts: [{ host: world.workspace, readOnly: true }] });
		assert.match(
			(await warningsOf(world)).join(),
			/^The sandbox can read \S+ but not write it.*Mount it writable[^,]*$/,
		);
		const { code, status } = await doctor(world);
		assert.deepEqual([code, status("workspace")], [0, "warning"]);
	});

	test("a folder that the sandbox's user cannot write", async (t) => {
		const world = new World(t);
		world.sbx.create();
		chmodSync(world.workspace, 0o555);
		assert.match(
			(await warningsOf(world)).join(),
			/^The sandbox can read \S+ but not write it.*Make it writable/,
		);
		assert.equal((await doctor(world)).code, 1);
	});

	test("both users, where the folder is another's", async (t) => {
		const world = new World(t);
		// The stand-in has one user, so `id` plays another. tests/real/engines/ has real ones.
		world.sbx.create({ files: { "/usr/local/bin/id": "#!/bin/sh\necho 1234\n" } });
		chmodSync(world.workspace, 0o555);
		assert.match(
			(await warningsOf(world)).join(),
			/^The sandbox's user \(uid 1234\) cannot write \S+, which belongs to uid 1000/,
		);
	});

	test("a policy whose denials this kind does not enforce", async (t) => {
		const files = { ".pi/sandbox.json": '{"filesystem": {"denyRead": ["**/.env"]}}', "src/": "" };
		const world = new World(t, { files });
		setPolicy(world, { filesystem: { denyRead: [] }, network: { allowedDomains: ["one.test"] } });
		world.sbx.create();
		assert.deepEqual(await warningsOf(world, world.path("src")), [
			`Sandbox box does not enforce ${world.path(".pi/sandbox.json")}, so commands can reach what it denies. \`/sbx local\` selects a sandbox that enforces it.`,
		]);
		assert.equal((await doctor(world)).status("policy"), "warning");
	});
});

test("a .git that the sandbox could have written does not get a folder of its choice mounted", async (t) => {
	const world = new World(t);
	world.write({ ".git": `gitdir: ${world.folder("private", { HEAD: "" })}\n` });
	world.sbx.create();
	assert.equal((await doctor(world)).status("git"), undefined);
});

test("the doctor tells what sbx itself lets in", async (t) => {
	const { world } = await sandboxedPi(t, { sandbox: { env: { SSH_AUTH_SOCK: "/run/ssh-agent.sock" } } });
	const { code, stdout } = await world.run(controller, ["doctor"]);
	assert.match(stdout, /^warn +ssh agent .*your keys.*agentForwardingEnabled false/m);
	assert.match(stdout, /^ +secrets .*sbx secret ls/m);
	assert.match(stdout, /^ +mcp gateway .*MCP_GATEWAY_URL is not set/m);
	assert.equal(code, 0);
});
