import assert from "node:assert/strict";
import { appendFileSync, existsSync, readdirSync, rmSync, symlinkSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { piCli } from "../support/host.ts";
import { succeed, until, World, which, writeFiles } from "../support/index.ts";
import { ALL_TOOLS, doMainJob } from "../support/main-job.ts";
import { copySource, makeRepository, toolchainEnv } from "../support/source.ts";

const URL = "https://git.example.invalid/owner/pi-sbx";
/** In case Cargo does compile it all again. */
const BUILD_DEADLINE_MS = 15 * 60_000;

async function runPi(world, ...args) {
	const env = { PI_OFFLINE: undefined, npm_config_offline: "true" };
	const { code, stdout, stderr } = await world.run(process.execPath, [piCli, ...args], { env });
	assert.equal(code, 0, stdout + stderr);
}

/** Puts a cargo on PATH that waits for as long as the returned file exists, and is then the real one. */
function holdCargo(world) {
	const hold = join(world.folder("hold", { cargo: "" }), "cargo");
	const real = join(toolchainEnv.CARGO_HOME, "bin/cargo");
	const cargo = `#!/bin/sh\nwhile [ -e '${hold}' ]; do sleep 0.1; done\nexec '${existsSync(real) ? real : which("cargo")}' "$@"\n`;
	writeFiles(world.bin, { cargo });
	return hold;
}

test("an install from a git URL builds on first use, does the main job, and keeps its binaries over an update", async (t) => {
	const world = new World(t);
	world.sbx.create();
	const source = copySource(world);
	const git = await makeRepository(world, source);
	await git("config", "--global", `url.file://${source}.insteadOf`, URL);
	await runPi(world, "install", `git:${URL}`);

	// The same source has just been compiled. With old dates, Cargo finds that work in its cache.
	const clone = join(world.agentDir, "git/git.example.invalid/owner/pi-sbx");
	for (const path of readdirSync(clone, { recursive: true })) utimesSync(join(clone, path), 1, 1);
	const env = { ...toolchainEnv, PI_SBX_BIN_DIR: undefined };
	const options = { product: false, args: ALL_TOOLS, env };

	const hold = holdCargo(world);
	const pi = await world.startPi(options);
	await pi.untilFooter(/building the worker/);
	const early = await pi.call("write", { path: "early", content: "" });
	assert.equal(early.isError, true);
	assert.match(early.text, /building/);
	assert.deepEqual(readdirSync(world.workspace), []);
	rmSync(hold);
	await until(() => pi.footer === "sbx: box" || pi.warnings.length > 0, "the build", BUILD_DEADLINE_MS);
	assert.deepEqual(pi.warnings, []);
	await doMainJob(pi, world.workspace);
	await pi.close();
	assert.match((await world.run(join(clone, "bin/pi-sbx"), ["--version"], { env })).stdout, /^pi-sbx \d/);

	// Another worker is built only by the command that its absence names.
	const exporting = () =>
		world.run(join(clone, "bin/pi-sbx"), ["worker", "export", "--arch", "i686", "worker"], { env });
	const [, command] = (await exporting()).stderr.match(/has no worker for i686.*Run `(.*)` on the host/s);
	await succeed("sh", ["-c", command], { env: { ...world.env, ...env }, timeout: BUILD_DEADLINE_MS });
	assert.equal((await exporting()).code, 0);

	const update = async (file) => {
		appendFileSync(join(source, file), "\n");
		await git("commit", "--quiet", "--all", "--message=Update");
		await runPi(world, "update", `git:${URL}`);
		assert.equal(await git("-C", clone, "rev-parse", "HEAD"), await git("rev-parse", "HEAD"));
		return world.startPi(options);
	};
	holdCargo(world);
	await (await (await update("LICENSE")).ready()).close();

	// New Rust source needs a new build, and quitting ends that.
	const rebuilding = await update("worker/src/lib.rs");
	await rebuilding.untilFooter(/building the worker/);
	await rebuilding.close();
	await until(() => world.processes().length === 0, "the build to end with Pi");
});

test("an install from a path, with no Rust, says what to install and keeps the tools closed", async (t) => {
	const world = new World(t);
	world.sbx.create();
	await runPi(world, "install", copySource(world));
	for (const program of ["bash", "dirname", "sed", "uname"])
		symlinkSync(which(program), join(world.bin, program));
	const pi = await world.startPi({ product: false, env: { PATH: world.bin, PI_SBX_BIN_DIR: undefined } });
	const cause = /needs Rust [\d.]+ or newer.*rustup\.rs/s;
	await pi.untilNotice(cause, "warning");
	assert.match((await pi.call("bash", { command: ": > ran" })).text, cause);
	assert.deepEqual(readdirSync(world.workspace), []);
});

test("a build that is tried again is not reported as failed", async (t) => {
	for (const retry of ["/sbx on", "/sbx doctor"]) {
		const world = new World(t);
		const source = copySource(world);
		writeFiles(source, { "scripts/build": "#!/bin/sh\necho 'error: broken' >&2; exit 1\n" });
		const pi = await world.startPi({ product: source, env: { PI_SBX_BIN_DIR: undefined } });
		await pi.untilNotice(/broken/, "warning");
		writeFiles(source, { "scripts/build": "#!/bin/sh\necho '==> Building again' >&2; sleep 600\n" });
		pi.command(retry).catch(() => {});
		await pi.untilFooter(/building again/);
		assert.match((await pi.call("bash", { command: "true" })).text, /still starting \(building again\)/);
	}
});
