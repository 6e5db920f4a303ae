// A project's policy holds wherever in the project Pi starts.
import assert from "node:assert/strict";
import { existsSync, rmSync } from "node:fs";
import { describe, test } from "node:test";
import { fails, git, LOCAL, localPi, makeRepository, said, succeeds } from "./local/index.ts";
import { controller, World } from "./support/index.ts";

const policy = (filesystem: object) => JSON.stringify({ filesystem });
const FILES = {
	".pi/sandbox.json": policy({ denyRead: ["**/.env", "src/keys", "vault"], denyWrite: ["src/locked"] }),
	...Object.fromEntries(
		[".env", "src/.env", "src/keys/a", "src/own", "vault/deep/a"].map((name) => [name, "secret"]),
	),
	"src/locked/a": "open",
	"src/.pi/sandbox.json": policy({ denyRead: ["own"], allowRead: ["."] }),
};

describe("Pi in a subfolder", { concurrency: 2 }, () => {
	for (const isNested of [false, true]) {
		test(`gets the denials of every folder above${isNested ? ", after a git init too" : ""}`, async (t) => {
			const world = new World(t, { files: FILES });
			await makeRepository(world);
			if (isNested) await git(world, "init", "--quiet", "src");
			const pi = await localPi(world, { cwd: world.path("src") });
			for (const path of ["../.env", ".env", "keys/a", "own", "../vault/deep/a"]) {
				await fails(pi, `cat ${path}`, /Permission denied|No such file/);
			}
			assert.match(
				(await pi.call("read", { path: "keys/a" })).text,
				/denyRead "src\/keys" \(\/.*sandbox\.json:1\)/,
			);
			assert.equal(await succeeds(pi, "cat locked/a"), "open");
			await fails(pi, "touch locked/b", /Read-only/);
			assert.doesNotMatch(await said(pi, "/sbx policy"), /No such path/);
			assert.deepEqual([pi.warnings, pi.dialogs], [[], []]);
		});
	}

	test("is refused inside a folder that the project hides", async (t) => {
		const world = new World(t, { files: FILES });
		const pi = await world.startPi({ args: LOCAL, cwd: world.path("vault/deep") });
		await pi.untilNotice(/working directory is hidden.*denyRead "vault"/, "warning");
	});

	test("gets what the project allows once that is approved, which then counts in all of it", async (t) => {
		const world = new World(t, { files: { "src/a": "", "build/": "" } });
		world.write({ ".pi/sandbox.json": policy({ allowWrite: [".", "build"] }) });
		await makeRepository(world);
		const pi = await world.startPi({ args: LOCAL, cwd: world.path("src") });
		(await pi.nextDialog()).answer("Yes, until the file changes");
		await succeeds(await pi.ready("local"), "touch ../build/made");
		assert.ok(existsSync(world.path("build/made")));
		await fails(pi, "touch ../beside", /Read-only/);
		assert.deepEqual((await localPi(world)).dialogs, []);
	});
});

test("however the built-in sandbox is spelled, a link brings no hidden file into the prompt", async (t) => {
	const world = new World(t, { files: { ...FILES, ".env": "The secret.", "AGENTS.md": { link: ".env" } } });
	const pi = await localPi(world, { args: ["--sbx", "local:"] });
	await pi.chat();
	assert.doesNotMatch(pi.seenByModel.systemPrompt, /The secret/);
	await pi.untilNotice(/AGENTS\.md is left out/);
});

test("listing sandboxes and showing the policy write nothing", async (t) => {
	const world = new World(t, { files: { a: "" } });
	await makeRepository(world);
	rmSync(world.path(".git/hooks"), { recursive: true, force: true });
	assert.match((await world.run(controller, ["ls"])).stdout, /^local /m);
	assert.match(await said(await world.startPi({ args: ["--sbx", "off"] }), "/sbx policy"), /\.git\/hooks/);
	assert.deepEqual(
		[".git/hooks", ".pi"].filter((name) => existsSync(world.path(name))),
		[],
	);
	await fails(await localPi(world), "touch .git/hooks/pre-commit", /Read-only/);
});
