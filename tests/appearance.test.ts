// The tools look like Pi's own, to the model and on the screen.
import assert from "node:assert/strict";
import { createHook } from "node:async_hooks";
import { join } from "node:path";
import { test } from "node:test";
import { createEditToolDefinition, initTheme } from "@earendil-works/pi-coding-agent";
import { unsupported } from "../extension/options.ts";
import { TOOL_NAMES } from "../extension/tools/names.ts";
import { sandboxedPi, until, World } from "./support/index.ts";
import { openSession } from "./support/session.ts";

test("the model gets Pi's tools, schemas and prompt, with one more parameter and one more section", async (t) => {
	for (const args of [[], ["--tools", "bash,read,write,edit,grep,find,ls"]]) {
		const { pi, world } = await sandboxedPi(t, { pi: { args } });
		const plain = await world.startPi({ product: false, args });
		await Promise.all([pi.chat(), plain.chat()]);
		const { tools, systemPrompt } = pi.seenByModel;
		for (const { parameters } of tools) {
			assert.deepEqual(parameters.properties.execution_target.enum, ["sandbox", "host"]);
			delete parameters.properties.execution_target;
		}
		assert.deepEqual(tools, plain.seenByModel.tools);
		assert.equal(systemPrompt.replace(/\s*<sandbox>.*<\/sandbox>/s, ""), plain.seenByModel.systemPrompt);
	}
});

test("commands get Pi's prefix once, and its variables but for the host's session file", async (t) => {
	const world = new World(t);
	world.sbx.create();
	world.folder("home/.pi/agent", { "settings.json": '{"shellCommandPrefix": "echo prefix"}' });
	const pi = await (await world.startPi()).ready();
	const { sessionId } = await pi.request({ type: "get_state" });
	const command =
		"echo $AI_AGENT $PI_CODING_AGENT $PI_SESSION_ID $PI_PROVIDER $PI_MODEL $PI_REASONING_LEVEL $PI_SESSION_FILE";
	const expected = `prefix\npi true ${sessionId} scripted model off\n`;
	assert.deepEqual(
		[(await pi.call("bash", { command })).text, (await pi.shell(command)).output],
		[expected, expected],
	);
	assert.equal((await pi.shell("id -un", { excludeFromContext: true })).output, "prefix\nagent\n");
});

test("drawing an edit reads no host file, and shows the result's diff with nothing that drives a terminal", async (t) => {
	const world = new World(t);
	world.sbx.create();
	const path = join(world.folder("private", { key: "line\nsecret\n" }), "key");
	const ours = (await openSession(world)).session.getToolDefinition("edit");
	initTheme("dark");
	const theme = { fg: (_, text) => text, bg: (_, text) => text, bold: (text) => text };
	const draw = (tool) => {
		const args = { path, edits: [{ oldText: "line", newText: "edited" }] };
		const context = {
			args,
			state: {},
			argsComplete: true,
			cwd: world.workspace,
			outputPad: 0,
			isError: false,
			invalidate() {},
		};
		const screen = () => tool.renderCall(args, theme, context).render(200).join("\n");
		// A preview starts to read as it is drawn, so a drawing that starts no file request can never show one.
		let fileRequests = 0;
		const hook = createHook({
			init: (_, type) => {
				if (type.startsWith("FSREQ")) fileRequests++;
			},
		}).enable();
		screen();
		hook.disable();
		return { screen, fileRequests, finish: (result) => tool.renderResult(result, {}, theme, context) };
	};
	const [sandboxed, plain] = [draw(ours), draw(createEditToolDefinition(world.workspace))];
	await until(() => plain.screen().includes("secret"));
	assert.deepEqual([sandboxed.fileRequests, plain.fileRequests > 0], [0, true]);
	assert.doesNotMatch(sandboxed.screen(), /secret/);
	sandboxed.finish({ content: [], details: { diff: "+1 new\x1b]52;c;x\x07 text" } });
	assert.ok(sandboxed.screen().includes("new]52;c;x text"));
});

test("no tool's error can drive a terminal", async (t) => {
	const world = new World(t);
	world.sbx.create();
	const { session } = await openSession(world);
	initTheme("dark");
	const theme = { fg: (_, text) => text, bg: (_, text) => text, bold: (text) => text };
	for (const name of TOOL_NAMES) {
		const result = { content: [{ type: "text", text: "no\x1b]52;c;x\x07 luck" }], details: {} };
		const context = {
			args: {},
			state: {},
			cwd: world.workspace,
			outputPad: 0,
			isError: true,
			invalidate() {},
		};
		const drawn = session.getToolDefinition(name).renderResult(result, { expanded: true }, theme, context);
		const screen = drawn.render(200).join("\n");
		assert.ok(screen.includes("luck") && !screen.includes("\x1b]52"), `${name}: ${JSON.stringify(screen)}`);
	}
});

test("native Windows and an old Pi are told what to do", () => {
	assert.match(unsupported("win32", "1.10.0") ?? "", /inside WSL2/);
	assert.match(unsupported("linux", "1.6.0") ?? "", /needs Pi 1\.6\.1 or later, and this is Pi 1\.6\.0/);
	for (const version of ["1.6.1", "1.10.0", "2.0.0-beta.1"])
		assert.equal(unsupported("darwin", version), undefined);
});
