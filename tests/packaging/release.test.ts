import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { World, writeFiles } from "../support/index.ts";
import { copySource, makeRepository, toolchainEnv } from "../support/source.ts";

/** A clone with a local remote. Its scripts/test stands in for this very suite, and passes only when asked for what ships. */
async function setUp(t) {
	const world = new World(t, { sbx: false });
	const source = copySource(world);
	const check = '[ -z "$TESTS_FAIL" ] && [ "$* $PI_SBX_TEST_EVERY_HOST" = "--release 1" ]';
	writeFiles(source, { "scripts/test": `#!/bin/sh\n${check}\n` });
	const git = await makeRepository(world, source);
	const remote = world.folder("remote.git");
	await git("init", "--quiet", "--bare", remote);
	await git("remote", "add", "origin", remote);
	await git("push", "--quiet", "origin", "main");
	const release = (args, env = {}) =>
		world.run(join(source, "scripts/release"), args, { env: { ...toolchainEnv, ...env } });
	const state = async () => [
		await git("ls-remote", "origin"),
		await git("show-ref"),
		await git("status", "--porcelain"),
	];
	const assertRefused = async (args, cause, env = {}) => {
		const before = await state();
		const { code, stderr } = await release(args, env);
		assert.match(stderr, cause);
		assert.notEqual(code, 0);
		assert.deepEqual(await state(), before);
	};
	return { source, remote, git, release, assertRefused };
}

describe("scripts/release", { concurrency: 2 }, () => {
	test("sets the one version and pushes an annotated tag; a prerelease is never latest", async (t) => {
		const { source, remote, git, release, assertRefused } = await setUp(t);
		for (const [version, npmTag] of [
			["90.0.0-rc.1", "next"],
			["90.0.0", "latest"],
		]) {
			const { code, stderr } = await release([version]);
			assert.equal(code, 0, stderr);
			assert.equal(await git("-C", remote, "cat-file", "-t", `v${version}`), "tag");
			assert.equal(await git("-C", remote, "rev-parse", `v${version}^{}`), await git("rev-parse", "HEAD"));
			assert.equal(await git("-C", remote, "rev-parse", "main"), await git("rev-parse", "HEAD"));
			assert.equal(await git("status", "--porcelain"), "");
			const read = (name) => readFileSync(join(source, name), "utf8");
			assert.equal(JSON.parse(read("package.json")).version, version);
			assert.equal(JSON.parse(read("package-lock.json")).version, version);
			assert.ok(read("Cargo.toml").includes(`\nversion = "${version}"`));
			assert.ok(read("Cargo.lock").includes(`name = "pi-sbx-worker"\nversion = "${version}"`));
			assert.equal((await release(["--check", `v${version}`])).stdout, `${npmTag}\n`);
		}
		await assertRefused(["90.0.0"], /already exists/);
		await assertRefused(["90.0.0-rc.2"], /older than the released 90.0.0/);
		await assertRefused(["9.1.0"], /older than the released 90.0.0/);
	});

	test("changes nothing when a check, the tests or the push fails", async (t) => {
		const { source, remote, git, assertRefused } = await setUp(t);
		for (const version of ["v90.0.0", "90.0", "90.01.0", "90.0.0-", "90.0.0; true", ""]) {
			await assertRefused([version], /is not a version/);
		}
		await assertRefused(["90.0.0"], /tests failed/, { TESTS_FAIL: "1" });

		await git("switch", "--quiet", "--create", "topic");
		await assertRefused(["90.0.0"], /from main/);
		await git("switch", "--quiet", "main");

		writeFiles(source, { "notes.txt": "" });
		await assertRefused(["90.0.0"], /uncommitted/);
		await git("add", "--all");
		await git("commit", "--quiet", "--message=Notes");
		await git("push", "--quiet", "origin", "main");

		writeFiles(remote, { "hooks/pre-receive": "#!/bin/sh\nexit 1\n" });
		await assertRefused(["90.0.0"], /Nothing was released/);

		await git("reset", "--quiet", "--hard", "HEAD~");
		await assertRefused(["90.0.0"], /Pull them first/);
	});

	test("--check refuses a tag that it would not have made", async (t) => {
		const { source, git, assertRefused } = await setUp(t);
		const tag = `v${JSON.parse(readFileSync(join(source, "package.json"), "utf8")).version}`;
		await git("tag", "--annotate", "--message=Other", "v90.0.0");
		await assertRefused(["--check", "v90.0.0"], /the source has version/);
		await git("tag", tag);
		await assertRefused(["--check", tag], /not an annotated tag/);
		await git("commit", "--quiet", "--allow-empty", "--message=Unpushed");
		await git("tag", "--force", "--annotate", "--message=Unpushed", tag);
		await assertRefused(["--check", tag], /not on main/);
	});
});
