// `/sbx`, stored selections and launchers.
import assert from "node:assert/strict";
import { appendFileSync, existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { sandboxedPi, until, World } from "./support/index.ts";
import { openSession } from "./support/session.ts";
import { HOST_FOOTER, placeOf } from "./support/whereabouts.ts";

async function twoSandboxes(t, options = {}) {
	const world = new World(t);
	const sandboxes = [world.sbx.create({ name: "a" }), world.sbx.create({ name: "b", status: "stopped" })];
	return {
		world,
		sandboxes,
		pi: await world.startPi(typeof options === "function" ? options(world) : options),
	};
}

async function selections(pi) {
	return (await pi.entries())
		.filter(({ customType }) => customType === "pi-sbx-selection")
		.map(({ data }) => data);
}

/** A session file that ends with these selections. */
function sessionWith(world, folder, ...entries) {
	const timestamp = new Date().toISOString();
	const id = crypto.randomUUID();
	const lines = entries.map((data, index) => ({
		type: "custom",
		customType: "pi-sbx-selection",
		id: `entry${index}`,
		parentId: index > 0 ? `entry${index - 1}` : null,
		timestamp,
		data,
	}));
	const file = join(folder, `${id}.jsonl`);
	for (const line of [{ type: "session", version: 3, id, timestamp, cwd: world.workspace }, ...lines]) {
		appendFileSync(file, `${JSON.stringify(line)}\n`);
	}
	return file;
}

test("the menu marks the current sandbox, ends with the host, and changes nothing until a choice", async (t) => {
	const { pi, world } = await twoSandboxes(t);
	await pi.ready("a");
	const pick = async (choose) => {
		const done = pi.command("/sbx");
		const { options = [], answer } = await pi.nextDialog();
		answer(choose(options));
		await done;
		return options;
	};
	const options = await pick(() => undefined);
	assert.deepEqual(options, [
		"a (running) ✓ current",
		"b (stopped)",
		"local (built-in)",
		"Host (disable sandboxing)",
	]);
	assert.deepEqual([await selections(pi), world.sbx.invocations("exec").length], [[], 1]);
	await pick((all) => all[1]);
	assert.equal(await placeOf(await pi.ready("b")), "b");
	await pick((all) => all.at(-1));
	assert.deepEqual([pi.footer, await placeOf(pi)], [HOST_FOOTER, "host"]);
	await pi.command("/sbx on");
	assert.equal(await placeOf(await pi.ready("b")), "b");
	const stored = [false, true, false].map((hostDisabled) => ({ hostDisabled, name: "b" }));
	assert.deepEqual(await selections(pi), stored);
});

test("with no sbx candidate /sbx looks again, and shows a menu only for another kind", async (t) => {
	const world = new World(t);
	world.sbx.set({ signedOut: true });
	const [bare, withLocal] = await Promise.all([world.startPi({ env: { PATH: world.bin } }), world.startPi()]);
	await Promise.all([bare, withLocal].map((pi) => pi.untilFooter(/failed/)));
	world.sbx.set({ signedOut: false });
	await bare.command("/sbx");
	assert.deepEqual([bare.dialogs, bare.footer], [[], "sbx: waiting for sandbox"]);
	withLocal.command("/sbx");
	assert.deepEqual((await withLocal.nextDialog()).options, ["local (built-in)", "Host (disable sandboxing)"]);
	world.sbx.create();
	await Promise.all([bare.ready(), withLocal.ready()]);
});

test("switching in mid-turn fails the running call, moves nothing, and the turn goes on", async (t) => {
	const { pi, world, sandbox } = await sandboxedPi(t);
	const turn = pi.startSteps(
		[["bash", { command: "echo once >>log; echo first; sleep 600" }]],
		[["bash", { command: 'echo second; until [ -e go ]; do sleep .05; done; echo "$HOME"' }]],
		[["bash", { command: 'echo "$HOME"' }]],
	);
	await turn.untilOutput(/first/);
	await pi.command("/sbx host");
	await turn.untilOutput(/second/);
	await until(() => sandbox.processes().length === 0);
	await pi.command("/sbx on");
	await pi.ready();
	world.write({ go: "" });
	const [interrupted, onHost, sandboxed] = await turn.results;
	assert.match(interrupted.text, /interrupted.*may have made changes/s);
	assert.deepEqual([onHost.text, sandboxed.text], [`second\n${world.home}\n`, "/home/agent\n"]);
	assert.equal(world.read("log"), "once\n");
});

test("a late listing or a late answer to the menu selects nothing", async (t) => {
	const { pi, world } = await twoSandboxes(t);
	await pi.ready("a");
	for (const newer of [() => pi.command("/sbx on"), () => pi.newSession()]) {
		const menu = pi.command("/sbx");
		const dialog = await pi.nextDialog();
		await newer();
		dialog.answer("Host (disable sandboxing)");
		await menu;
		assert.equal(await placeOf(await pi.ready("a")), "a");
	}
	world.sbx.set({ listingHangs: true });
	const slowMenu = pi.command("/sbx");
	await pi.command("/sbx off");
	world.sbx.set({ listingHangs: false });
	await slowMenu;
	assert.deepEqual([pi.dialogs.length, pi.footer], [2, HOST_FOOTER]);
});

test("nonsense after /sbx is explained and keeps the connection", async (t) => {
	const { pi } = await sandboxedPi(t);
	await pi.command("/sbx --rm \x1b[2J");
	assert.match(pi.warnings[0], /^"--rm \\u\{1b\}\[2J" names no sandbox/);
	await pi.command("/sbx doker:dev");
	assert.match(pi.warnings[1], /"doker" is not a kind of sandbox/);
	for (const line of ["off --help", "host status", "on other"]) {
		await pi.command(`/sbx ${line}`);
		assert.match(
			pi.warnings.at(-1),
			new RegExp(`^Nothing changed: ./sbx ${line.split(" ")[0]}. takes no argument`),
		);
	}
	assert.deepEqual([pi.footer, await selections(pi)], ["sbx: box", []]);
});

test("/sbx completes its words and the sandboxes", async (t) => {
	const world = new World(t);
	world.sbx.create({ name: "office" });
	const { session, ready } = await openSession(world);
	await ready("office");
	const complete = session.extensionRunner.getCommand("sbx").getArgumentCompletions;
	assert.deepEqual(
		(await complete("o")).map(({ value }) => value),
		["on", "off", "office"],
	);
	for (const whole of ["zzz", "on", "off"]) assert.equal(await complete(whole), null);
});

test("the last recognised entry of a session is restored", async (t) => {
	const { pi, world } = await twoSandboxes(t);
	const folder = world.folder("home/.pi/agent/sessions");
	for (const [entries, footer] of [
		[[{ name: "b" }], "sbx: b"],
		[[{ name: "a" }, { hostDisabled: true, name: "a", hostFallback: true }], HOST_FOOTER],
		[
			[{ hostDisabled: true }, { hostDisabled: false, name: "b" }, { hostFallback: true }, {}, null, "x"],
			"sbx: b",
		],
		[[{ name: "b" }, { hostDisabled: false }], "sbx: a"],
		[[{ hostFallback: true }], "sbx: a"],
	] as const) {
		const since = pi.footers.length;
		await pi.switchSession(sessionWith(world, folder, ...entries));
		await pi.untilFooter(footer, since);
	}
	await pi.switchSession(sessionWith(world, folder, { name: "gone" }));
	await pi.untilNotice(/Sandbox gone was not found/, "info");
	assert.equal(await placeOf(pi), "nowhere");
});

test("a session file that a sandbox could have written does not lead to the host", async (t) => {
	const { pi, world } = await twoSandboxes(t);
	const mounted = world.folder("notes");
	world.sbx.create({ name: "c", status: "stopped", mounts: [dirname(world.workspace)] });
	world.sbx.create({ name: "elsewhere", status: "stopped", mounts: [mounted] });
	for (const [index, folder] of [world.workspace, dirname(world.workspace), mounted].entries()) {
		await pi.switchSession(sessionWith(world, folder, { hostDisabled: true }));
		assert.match(await pi.watch(() => pi.warnings[index], "a warning"), /Host mode was not restored/);
		assert.equal(await placeOf(await pi.ready("a")), "a");
	}
	await pi.switchSession(sessionWith(world, world.workspace, { name: "unix:planted.sock" }));
	await pi.untilNotice(/unix:planted.sock was not restored/);
	assert.ok(!pi.footers.includes(HOST_FOOTER));
	await pi.switchSession(sessionWith(world, world.folder("private"), { hostDisabled: true }));
	await pi.untilFooter(HOST_FOOTER);
});

test("the selection follows the session's branch", async (t) => {
	const jump = 'pi.registerCommand("jump", { handler: (id, context) => context.navigateTree(id) });';
	const { pi } = await twoSandboxes(t, (world) => ({ after: [world.extension(jump)] }));
	await pi.command("/sbx b");
	await pi.chat();
	const before = (await pi.entries()).at(-1).id;
	await pi.command("/sbx off");
	await pi.chat();
	await pi.command(`/jump ${before}`);
	assert.equal(await placeOf(await pi.ready("b")), "b");
});

test("the launcher goes before the flag, the flag before the variable, the variable before the session", async (t) => {
	const world = new World(t);
	for (const name of ["first", "launcher", "flag", "variable"]) world.sbx.create({ name });
	const sessions = world.folder("home/.pi/agent/sessions");
	const stored = () => ["--session", sessionWith(world, sessions, { hostDisabled: true })];
	const variable = { PI_SBX_SANDBOX: "variable" };
	for (const [args, env, footer] of [
		[["--sbx", "off"], { ...variable, PI_SBX_REQUIRED_SANDBOX: "launcher" }, "sbx: launcher"],
		[["--sbx", "sbx:flag"], variable, "sbx: flag"],
		[[], variable, "sbx: variable"],
		[[], {}, HOST_FOOTER],
	] as const) {
		const pi = await world.startPi({ args: [...stored(), ...args], env });
		await pi.untilFooter(footer);
		await pi.close();
	}
});

test("what the user chose outlasts a reload, and a spent --sbx off does not come back", async (t) => {
	const { pi } = await twoSandboxes(t, { args: ["--sbx", "off"] });
	assert.equal(await placeOf(pi), "host");
	await pi.command("/sbx b");
	await pi.reload();
	assert.equal(await placeOf(await pi.ready("b")), "b");
	await pi.newSession();
	assert.equal(await placeOf(await pi.ready("a")), "a");
});

test("a launcher's variable allows only its sandbox, but the user can still turn it off", async (t) => {
	const { pi } = await twoSandboxes(t, { env: { PI_SBX_REQUIRED_SANDBOX: "b" } });
	await pi.ready("b");
	await pi.command("/sbx a");
	assert.match(pi.warnings[0], /allows only sandbox b/);
	pi.command("/sbx");
	assert.deepEqual((await pi.nextDialog()).options, ["b (running) ✓ current", "Host (disable sandboxing)"]);
	await pi.command("/sbx off");
	await pi.reload();
	assert.equal(await placeOf(pi), "host");
});

test("a launcher's event ends host mode before it is acknowledged, once for each name", async (t) => {
	const launcher = `pi.registerCommand("launch", { handler: (json, context) => {
		let acknowledged = false;
		const acknowledge = () => { acknowledged = true; context.ui.setStatus("pi-sbx", "acknowledged"); };
		pi.events.emit("pi-sbx:require", JSON.parse(json) && { acknowledge, ...JSON.parse(json) });
		context.ui.notify(String(acknowledged));
	} });`;
	const { pi, world } = await twoSandboxes(t, (world) => ({
		before: [world.extension(launcher)],
		args: ["--sbx", "off"],
	}));
	const launch = async (payload) => {
		await pi.command(`/launch ${JSON.stringify(payload)}`);
		return pi.notices.at(-1)?.message;
	};
	for (const malformed of [
		null,
		{},
		{ name: "" },
		{ name: 7 },
		{ name: "-x" },
		{ name: "b", acknowledge: 1 },
	]) {
		assert.equal(await launch(malformed), "false");
	}
	assert.equal(await launch({ name: "b" }), "true");
	assert.deepEqual(pi.footers.slice(0, 3), [HOST_FOOTER, "sbx: waiting for sandbox", "acknowledged"]);
	assert.equal(await placeOf(await pi.ready("b")), "b");
	await pi.command("/sbx off");
	assert.equal(await launch({ name: "b" }), "true");
	await pi.shell("touch ~/on-host");
	assert.ok(existsSync(join(world.home, "on-host")));
});
