import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { piCli, WORKER_ARCHITECTURES } from "../support/host.ts";
import { root, succeed, World } from "../support/index.ts";
import { ALL_TOOLS, doMainJob } from "../support/main-job.ts";
import { copySource, toolchainEnv } from "../support/source.ts";

const { version } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
const ELF = { x64: 0x3e, arm64: 0xb7, x86_64: 0x3e, aarch64: 0xb7, i686: 3 };
const MACH_O = { x64: 0x01000007, arm64: 0x0100000c };
/** Building the other hosts' controllers takes minutes, so it is asked for. */
const EVERY_HOST = process.env.PI_SBX_TEST_EVERY_HOST === "1";
const HOSTS = EVERY_HOST
	? ["darwin-arm64", "darwin-x64", "linux-arm64", "linux-x64"]
	: [`${process.platform}-${process.arch}`];

function assertStaticElf(binary, machine) {
	assert.equal(binary.toString("latin1", 0, 4), "\x7fELF");
	assert.equal(binary.readUInt16LE(18), machine);
	const [startAt, sizeAt] = binary[4] === 1 ? [28, 42] : [32, 54];
	const [start, size] = [binary.readUInt32LE(startAt), binary.readUInt16LE(sizeAt)];
	const count = binary.readUInt16LE(sizeAt + 2);
	const segments = Array.from({ length: count }, (_, index) => binary.readUInt32LE(start + index * size));
	const INTERPRETER = 3;
	assert.ok(!segments.includes(INTERPRETER), "it needs a dynamic loader");
}

describe("the npm tarball", () => {
	const scratch = new World();
	let tarball = "";
	before(async () => {
		const args = [EVERY_HOST ? "--rough" : "--this-host", scratch.root];
		// In a copy, so that the binaries in this dist/ stay as they are.
		const script = join(copySource(scratch), "scripts/package");
		const env = { ...process.env, ...toolchainEnv };
		tarball = (await succeed(script, args, { env, timeout: 0 })).trim();
	});
	after(() => scratch.close());

	test(`has a controller for ${HOSTS.join(", ")}, every worker and the notices, and no script or dependency`, async () => {
		await succeed("tar", ["-xzf", tarball], { cwd: scratch.workspace });
		const read = (name) => readFileSync(scratch.path(`package/${name}`));
		for (const arch of WORKER_ARCHITECTURES) {
			assertStaticElf(read(`dist/pi-sbx-worker-${arch}`), ELF[arch]);
			// The check of licences has a list of its own.
			assert.ok(readFileSync(join(root, "deny.toml"), "utf8").includes(`"${arch}-unknown-linux-musl"`), arch);
		}
		const packed = readdirSync(scratch.path("package/dist"));
		assert.deepEqual(packed.flatMap((name) => name.match(/(?:darwin|linux)-.*/) ?? []).sort(), HOSTS);
		for (const host of HOSTS) {
			const [system, arch] = host.split("-");
			const binary = read(`dist/pi-sbx-${host}`);
			if (system === "linux") assertStaticElf(binary, ELF[arch]);
			else assert.deepEqual([binary.readUInt32LE(0), binary.readUInt32LE(4)], [0xfeedfacf, MACH_O[arch]]);
		}
		const notices = read("dist/THIRD-PARTY-NOTICES.txt").toString();
		for (const part of ["musl", "tokio", "ignore"])
			assert.match(notices, new RegExp(`^- ${part} .*\\[\\d+\\]$`, "m"));
		const { scripts, dependencies, optionalDependencies } = JSON.parse(read("package.json").toString());
		assert.deepEqual([scripts, dependencies, optionalDependencies], [undefined, undefined, undefined]);
		assert.doesNotMatch(
			await succeed("tar", ["-tzf", tarball]),
			/stand-in|^package\/(tests|scripts)\/|\.rs$/m,
		);
	});

	test("installs with pi install, offline, and does the main job with no Rust", async (t) => {
		const world = new World(t);
		world.sbx.create();
		const env = { PI_SBX_BIN_DIR: undefined, npm_config_offline: "true" };
		const installed = await world.run(process.execPath, [piCli, "install", `npm:pi-sbx@file:${tarball}`], {
			env,
		});
		assert.equal(installed.code, 0, installed.stderr);

		const pi = await world.startPi({ product: false, args: ALL_TOOLS, env: { ...env, PATH: world.bin } });
		await doMainJob(await pi.ready(), world.workspace);

		const command = join(world.agentDir, "npm/node_modules/.bin/pi-sbx");
		assert.ok((await world.run(command, ["--version"], { env })).stdout.startsWith(`pi-sbx ${version}`));
		assert.match((await world.run(command, ["ls"], { env })).stdout, /box/);
	});
});
