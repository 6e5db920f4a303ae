// Other extensions' subagents, with the real pi-subagents and Pi's own example.
import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { test } from "node:test";
import { bash, runTask, setAgents } from "./agents/index.ts";
import { delegatingWorld, PI_EXAMPLE, piSubagents, probe, report } from "./agents/others.ts";
import { localPi, said } from "./local/index.ts";
import { lastLog, piSbxSays } from "./support/command-line.ts";
import { World } from "./support/index.ts";
import { Terminal } from "./support/terminal.ts";

const LOCAL = ["--sbx", "local"];
const tool = (name: string) =>
	`pi.registerTool({ name: "${name}", description: "", parameters: { type: "object" }, execute: async () => ({ content: [{ type: "text", text: "ran " + process.env.PI_SBX_PARENT }] }) })`;
const decisions = async (world: World) =>
	(await lastLog(world)).filter(({ event }) => event === "call").map(({ decision }) => decision);

for (const isInstalled of [false, true]) {
	test(`pi-subagents' subagents stay in the sandbox, with pi-sbx ${isInstalled ? "installed" : "named by a flag"}`, async (t) => {
		const world = delegatingWorld(t, { isInstalled });
		const pi = await localPi(world, {
			args: LOCAL,
			after: [piSubagents()],
			product: isInstalled ? false : undefined,
		});
		await pi.shell("echo shared >/tmp/mark");
		await pi.call(...probe(world, "near", { async: false, cwd: "sub" }));
		assert.equal(await report(world, "sub/near"), `shared\n\n${world.path("sub")}`);
		const elsewhere = await pi.call(...probe(world, "stray", { async: false, cwd: world.home }));
		assert.match(elsewhere.text, /cannot work in/);
		await pi.call(...probe(world, "far", { async: true }));
		assert.equal(await report(world, "far"), world.workspace);

		assert.ok(!readdirSync(world.home).includes("stray"));
		assert.deepEqual(await decisions(world), ["unasked", "unasked", "unasked"]);
		assert.equal(pi.warnings.filter((text) => /^subagent belongs to another extension/.test(text)).length, 1);
		// Its own command keeps its name.
		const { commands } = await pi.request({ type: "get_commands" });
		assert.equal(commands.filter(({ name }) => /^subagents(:|$)/.test(name)).length, 1);
		assert.match(await said(pi, "/sbx subagents"), /no task/);
	});
}

test("the Pis that Pi's example starts take the parent's sandbox, workspace and role", async (t) => {
	const world = delegatingWorld(t, { isInstalled: true });
	const pi = await localPi(world, { args: LOCAL, after: [PI_EXAMPLE], product: false });
	await pi.call(...probe(world, "seen", { cwd: world.path("sub") }));
	assert.equal(await report(world, "sub/seen"), world.path("sub"));
	assert.match((await pi.call(...probe(world, "stray", { cwd: world.home }))).text, /cannot work in/);
	await pi.command("/agents plan");
	const planned = pi.start(...probe(world, "planned"));
	(await pi.nextDialog()).answer("Yes, once");
	assert.match((await planned.result).text, /plan asks first/);
	assert.deepEqual([existsSync(`${world.home}/stray`), existsSync(world.path("planned"))], [false, false]);
});

test("a Pi that is started as a subagent is as strict as its parent, and works on a copy if that does", async (t) => {
	const world = new World(t);
	const parent = { version: 1, which: "local", workspace: world.workspace, strict: true, copy: "0123abcd" };
	const calls = [bash("touch made"), ["bash", { command: "true", execution_target: "host" }]];
	const run = (value: string) => world.print(calls, { env: { PI_SBX_PARENT: value, PI_SBX_SANDBOX: "off" } });
	const { results, stderr } = await run(JSON.stringify(parent));
	assert.match(results[1].text, /--sbx-strict allows no host calls/);
	assert.match(stderr, /Changed in copy (?!0123abcd)/);
	assert.match((await run("{")).results[0].text, /PI_SBX_PARENT is not as this pi-sbx writes it/);
	assert.equal(existsSync(world.path("made")), false);
});

test("a rule or --sbx-strict decides on a delegation, and another extension's task tool stays its own", async (t) => {
	const world = new World(t);
	setAgents(world, { permission: { "*": "allow", subagent: "allow", Agent: "deny" } });
	const after = [world.extension(["subagent", "Agent", "task"].map(tool).join("\n"))];
	const pi = await localPi(world, { args: LOCAL, after });
	const [allowed, denied, foreign] = await pi.calls(["subagent", {}], ["Agent", {}], ["task", {}]);
	assert.deepEqual(JSON.parse(allowed.text.slice(4)), {
		version: 1,
		which: "local",
		workspace: world.workspace,
		strict: false,
	});
	assert.deepEqual([denied.isError, foreign.isError], [true, false]);
	assert.deepEqual(await decisions(world), ["allowed", "denied", "unasked"]);
	assert.deepEqual(
		pi.warnings.map((text) => text.slice(0, 30)),
		["Another extension has a tool n", "task belongs to another extens"],
	);
	await pi.command("/sbx off");
	assert.equal((await pi.call("subagent", {})).text, "ran undefined");

	const strict = await localPi(world, {
		args: [...LOCAL, "--sbx-strict=on"],
		after: [world.extension(tool("subagent"))],
	});
	assert.match((await strict.call("subagent", {})).text, /--sbx-strict does not allow/);
	assert.equal((await runTask(strict, "general", ["ours"])).text, "ours");
});

test("the terminal asks before a delegation, and remembers an answer for always", async (t) => {
	const world = new World(t);
	const terminal = new Terminal(world, { args: LOCAL, after: [world.extension(tool("subagent"))] });
	await terminal.until(/These tools run on the host, outside the sandbox: subagent\./);
	terminal.startSteps(
		[["subagent", { output: "/etc/first" }]],
		[["subagent", { output: "/etc/second" }]],
		[["subagent", {}]],
	);
	await terminal.until(/Allow subagent on the host\?\s+output: \/etc\/first/);
	await terminal.choose("No");
	await terminal.until(/Allow subagent on the host\?\s+output: \/etc\/second/);
	await terminal.choose("Yes, always");
	await terminal.until(/\n done/);
	assert.deepEqual(await decisions(world), ["denied", "allowed", "allowed"]);
	assert.match(await piSbxSays(world, "revoke", "tool:subagent"), /tool:subagent {2}\(always\)/);
});
