import assert from "node:assert/strict";
import { mkdtempSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { UNCONFINED } from "./support/clients.ts";
import { removeTree } from "./support/files.ts";
import { binDir, sandboxedPi, World } from "./support/index.ts";
import { ALL_TOOLS, doMainJob } from "./support/main-job.ts";

const needsLinux = process.platform !== "linux" && "bubblewrap needs Linux";

describe("a model fixes a bug with all seven tools", { concurrency: 2 }, () => {
	test("over one sbx exec", { skip: needsLinux }, async (t) => {
		const { world, sbx, pi } = await sandboxedPi(t, { pi: { args: ALL_TOOLS } });
		await doMainJob(pi, world.workspace);
		assert.equal((await pi.shell("uname -n")).output, "box\n");
		assert.equal(sbx.invocations("exec").length, 1);
		assert.deepEqual(new Set(sbx.invocations().map(({ args }) => args[0])), new Set(["ls", "exec"]));
		assert.deepEqual(pi.warnings, []);
	});

	test("in an image with only BusyBox and bash, not as root", { skip: needsLinux }, async (t) => {
		const { world, pi } = await sandboxedPi(t, { sandbox: { image: "busybox" }, pi: { args: ALL_TOOLS } });
		await doMainJob(pi, world.workspace);
		assert.equal((await pi.shell("id -u; command -v node python3 perl rg fd file")).output, "1000\n");
	});

	test("in the built-in sandbox, with no sbx", { skip: needsLinux }, async (t) => {
		const world = new World(t, { sbx: false });
		const pi = await world.startPi({ args: ["--sbx", "local", ...ALL_TOOLS] });
		await doMainJob(await pi.ready("local"), world.workspace);
	});

	const workspace = process.env.PI_SBX_TEST_WORKSPACE;
	const skip = !workspace && "set PI_SBX_TEST_WORKSPACE to a folder that an sbx sandbox mounts";
	test("in a real sandbox", { skip }, async (t) => {
		const world = new World(t, { sbx: false });
		const cwd = mkdtempSync(join(realpathSync(workspace), "pi-sbx-test-"));
		world.onClose(() => removeTree(cwd));
		// sbx needs the user's own variables and home. Pi's settings stay the world's.
		const own = { PI_CODING_AGENT_DIR: world.agentDir, PI_SBX_BIN_DIR: binDir };
		const pi = await world.startPi({ cwd, args: ALL_TOOLS, env: { ...UNCONFINED, ...process.env, ...own } });
		await pi.untilFooter(/^sbx: [\w.-]+$/);
		await doMainJob(pi, cwd);
	});
});
