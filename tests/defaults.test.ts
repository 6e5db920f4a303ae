// The stored default sandbox, and the first start's offer.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { makeRepository, said } from "./local/index.ts";
import { piSbx, piSbxSays } from "./support/command-line.ts";
import { World, writeFiles } from "./support/index.ts";
import { Terminal } from "./support/terminal.ts";

const stored = (world: World) =>
	JSON.parse(readFileSync(join(world.agentDir, "pi-sbx/defaults.json"), "utf8"));

describe("the default", { concurrency: 2 }, () => {
	test("ranks below the session's selection and above discovery", async (t) => {
		const world = new World(t);
		for (const name of ["a", "b", "default"]) world.sbx.create({ name });
		const pi = await (await world.startPi()).ready("a");
		assert.match(await said(pi, "/sbx default"), /There is no default/);
		assert.match(await said(pi, "/sbx default off"), /"off" means no sandbox/);
		assert.match(await said(pi, "/sbx default b"), /The default sandbox is b\./);
		assert.equal(pi.footer, "sbx: a");
		await pi.newSession();
		await pi.ready("b");
		await pi.command("/sbx sbx:default");
		await pi.ready("default");
		await pi.chat();
		const file = await pi.sessionFile();
		assert.match(
			await said(pi, "/sbx default local --project"),
			/project's default sandbox is local, and .* is b/,
		);
		await pi.newSession();
		await pi.ready("local");
		await pi.switchSession(file);
		await pi.ready("default");
		await pi.command("/sbx default --project clear");
		assert.match(await said(pi, "/sbx default clear"), /There is no default/);
		assert.deepEqual(stored(world), { version: 1, projects: {}, hasOfferedBuiltIn: false });
	});

	test("follows the project, yields to a variable, and a bad file fails closed", async (t) => {
		const world = new World(t, { files: { "inner/a": "" } });
		await makeRepository(world);
		for (const name of ["a", "b"])
			world.sbx.create({ name, mounts: [world.workspace, world.folder("other")] });
		await piSbxSays(world, "default", "b", "--project");
		const where = async (options = {}) => (await piSbx(world, ["run", "uname", "-n"], options)).stdout.trim();
		assert.equal(await where({ cwd: world.path("inner") }), "b");
		assert.equal(await where({ cwd: world.folder("other") }), "a");
		assert.equal(await where({ env: { PI_SBX_SANDBOX: "a" } }), "a");
		for (const [text, why] of [
			['{"version": 1, "default": "off"}', /"off" means no sandbox/],
			['{"version": 2}', /defaults.json cannot be read: it has version 2/],
			["{", /defaults.json cannot be read.*Correct that file/],
		]) {
			writeFiles(world.agentDir, { "pi-sbx/defaults.json": text });
			assert.match((await piSbx(world, ["run", "true"])).stderr, why);
		}
	});

	test("is offered once in the terminal, where sbx is missing, and never chosen unasked", async (t) => {
		const world = new World(t, { sbx: false });
		const pi = await world.startPi();
		await pi.untilFooter("sbx: failed: no sandbox");
		assert.match(await said(pi, "/sbx default locl"), /sbx is not installed/);
		assert.deepEqual(pi.dialogs, []);

		const terminal = new Terminal(world);
		await terminal.until(/Use the built-in sandbox\?.*→ No/s);
		await terminal.choose("Yes, in this project");
		await terminal.until(/sbx: local/);
		assert.deepEqual(stored(world), {
			version: 1,
			projects: { [world.workspace]: "local" },
			hasOfferedBuiltIn: true,
		});
		terminal.submit("/sbx default clear --project");
		await terminal.until(/There is no default/);
		terminal.submit("/new");
		await terminal.until(/sbx: failed: no sandbox/);
		terminal.submit("/sbx default local");
		assert.doesNotMatch(await terminal.until(/sbx: local/), /Use the built-in sandbox\?/);
	});
});
