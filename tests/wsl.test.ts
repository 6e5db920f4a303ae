// The choice of sbx, and WSL's paths. `sbx.exe` and `wslpath` are stand-ins.
import assert from "node:assert/strict";
import { test } from "node:test";
import { controller, World } from "./support/index.ts";

const WSL = { WSL_DISTRO_NAME: "Ubuntu" };
const CACHE = "DOCKER_SANDBOXES_ENABLE_VIRTIOFS_CACHE";
const programs = (world) => [
	...new Set(world.sbx.invocations().map(({ program }) => program.split("/").at(-1))),
];

for (const [listed, guest] of [
	["C:\\Users\\me\\my p", "/c/Users/me/my p"],
	["\\\\wsl.localhost\\Ubuntu\\home\\me\\p", "/wsl.localhost/Ubuntu/home/me/p"],
]) {
	test(`with sbx.exe, ${listed} is ${guest} in the sandbox`, async (t) => {
		const world = new World(t, { sbx: false, files: { "src/a.txt": "text" } });
		world.sbx.install("sbx.exe");
		world.sbx.create({ mounts: [{ host: world.workspace, guest, listed }] });
		world.sbx.installWslpath();
		world.sbx.set({
			extraRows: [{ name: "another-distribution", workspaces: ["\\\\wsl.localhost\\Debian\\x"] }],
		});
		const pi = await (await world.startPi({ env: WSL, cwd: world.path("src") })).ready();
		for (const path of ["a.txt", world.path("src/a.txt"), `${guest}/src/a.txt`]) {
			assert.equal((await pi.call("read", { path })).text, "text");
		}
		assert.equal(
			(await pi.shell(`pwd; echo ${world.workspace}`)).output,
			`${guest}/src\n${world.workspace}\n`,
		);
		assert.ok(pi.seenByModel.systemPrompt.includes(`<cwd>\n${guest}/src\n</cwd>`));
		assert.ok(world.sbx.invocations().every(({ env }) => env[CACHE] === undefined));
	});
}

test("in WSL a native sbx goes first, without its cache, and no error changes the choice", async (t) => {
	const world = new World(t);
	world.sbx.install("sbx.exe");
	world.sbx.create();
	world.sbx.set({ signedOut: true });
	const pi = await world.startPi({ env: WSL });
	await pi.untilFooter(/failed/);
	world.sbx.set({ signedOut: false });
	await pi.command("/sbx on");
	await pi.ready();
	assert.deepEqual(programs(world), ["sbx"]);
	assert.deepEqual(
		world.sbx.invocations().map(({ env }) => env[CACHE]),
		["0", "0", "0"],
	);
	await pi.command("/sbx off");
	assert.equal((await pi.shell(`echo "[$${CACHE}]"`)).output, "[]\n");
});

test("outside WSL sbx.exe is not looked for, and without wslpath it is explained", async (t) => {
	const world = new World(t, { sbx: false });
	world.sbx.install("sbx.exe");
	world.sbx.create({ mounts: [{ host: world.workspace, listed: "C:\\p" }] });
	await (await world.startPi()).untilNotice(/sbx was not found on PATH/, "warning");
	await (await world.startPi({ env: WSL })).untilNotice(/wslpath could not be run/, "warning");
});

test("PI_SBX_EXECUTABLE is a path or a name, and never a shell line", async (t) => {
	const world = new World(t);
	world.sbx.create();
	const path = world.sbx.install("my sbx");
	for (const value of [path, "my sbx"])
		await (await world.startPi({ env: { PI_SBX_EXECUTABLE: value } })).ready();
	const pi = await world.startPi({ env: { PI_SBX_EXECUTABLE: "sbx --debug; true" } });
	await pi.untilNotice(/which is not a program.*no arguments/s, "warning");
	assert.deepEqual(programs(world), ["my sbx"]);
});

test("the advice names the sbx that is in use, and the path in its form", async (t) => {
	const world = new World(t, { sbx: false });
	world.sbx.install("sbx.exe");
	const advice = async () =>
		(await world.run(controller, ["doctor"], { env: WSL })).stdout.trimEnd().split("\n").at(-1);
	assert.ok((await advice()).endsWith(`sbx.exe create shell "$(wslpath -w ${world.workspace})"`));
	world.sbx.set({ signedOut: true });
	assert.match(await advice(), /`sbx\.exe login`/);
	world.sbx.set({ signedOut: false });
	world.sbx.install("sbx");
	assert.ok((await advice()).endsWith(`${CACHE}=0 sbx create shell ${world.workspace}`));
});
