// Where Pi's terminal interface differs from RPC: dialogs, the transcript and /reload.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { LOCAL } from "./local/index.ts";
import { readJsonLines, until, World, writeFiles } from "./support/index.ts";
import { Terminal } from "./support/terminal.ts";

const HOST = { execution_target: "host" };
const decisions = (world) =>
	readJsonLines(join(world.agentDir, "pi-sbx/audit.jsonl")).map(({ decision }) => decision);

async function started(t, args: string[] = []) {
	const world = new World(t);
	world.sbx.create();
	const terminal = new Terminal(world, { args });
	await terminal.until(/sbx: (box|local)/);
	return { world, terminal };
}

/** A turn that asks for a host call once the file `go` is there, so that a test can type first. */
async function beforeHostCall(t) {
	const { world, terminal } = await started(t);
	terminal.startSteps(
		[["bash", { command: "until [ -e go ]; do sleep 0.05; done" }]],
		[["bash", { command: "touch pushed", ...HOST }]],
	);
	await terminal.until(/\$ until/);
	return { world, terminal };
}

test("a message that is being typed as a host call's dialog opens approves nothing, and is kept", async (t) => {
	const { world, terminal } = await beforeHostCall(t);
	terminal.press("wait, ");
	await terminal.until(/wait,/);
	world.write({ go: "" });
	await terminal.until(/Run bash on the host.*→ No\s+Yes/s);
	// Pi's own dialog takes j for "down". Someone who corrects a line presses the arrows too.
	terminal.press("just do not push yett", "BSpace", "Down", "Enter");
	await terminal.until(/→ No.*enter select.*wait, just do not push yet\s/s);

	// Text also takes back a selection that was made on purpose.
	terminal.press("Down");
	await terminal.until(/→ Yes/);
	terminal.paste(", please\nand thanks");
	terminal.press("Enter");
	await terminal.until(/→ No.*enter select.*and thanks/s);
	terminal.press("Enter");
	const screen = await terminal.until(/did not approve.*done/s);
	assert.match(screen, /wait, just do not push yet, please\s+and thanks/);
	assert.doesNotMatch(screen, /Ran on the host/);
	assert.deepEqual([existsSync(world.path("pushed")), decisions(world)], [false, ["denied"]]);
});

test("with a message under way, Down and Enter after a pause are no yes either", async (t) => {
	const { world, terminal } = await beforeHostCall(t);
	terminal.paste("first line\nsecond line");
	await terminal.until(/second line/);
	world.write({ go: "" });
	await terminal.until(/enter select.*first line/s);
	terminal.press("Down", "Enter", "Enter");
	await terminal.until(/→ Yes.*Press ctrl\+y/s);
	assert.equal(existsSync(join(world.agentDir, "pi-sbx/audit.jsonl")), false);
	terminal.press("C-y");
	await terminal.until(/Ran on the host: bash touch pushed.*done.*first line\s+second line/s);
	assert.ok(existsSync(world.path("pushed")));
});

test("keys meant for one dialog do not answer the next, and what ran on the host is marked", async (t) => {
	const { world, terminal } = await started(t);
	terminal.startSteps([
		["bash", { command: "touch one", ...HOST }],
		["bash", { command: "touch two", ...HOST }],
		["bash", { command: "touch inside" }],
	]);
	await terminal.until(/command: touch one.*enter select/s);
	terminal.press("Down", "Enter", "Down", "Enter");
	await terminal.until(/command: touch two.*→ No.*enter select/s);
	terminal.press("Escape");
	await terminal.until(/did not approve.*done/s);
	terminal.submit("!YOLO touch three");
	await terminal.choose("Yes");
	await until(() => existsSync(world.path("three")));
	assert.deepEqual(readdirSync(world.workspace), ["inside", "one", "three"]);

	terminal.submit("/reload");
	const screen = await terminal.until(/Reloaded/);
	assert.deepEqual(screen.match(/Ran on the host: .*\w/g), [
		"Ran on the host: bash touch one",
		"Ran on the host: ! touch three",
	]);
});

test("the menu, /sbx allow, a new domain and a project's policy all start on a refusal", async (t) => {
	const { world, terminal } = await started(t, LOCAL);
	const refusals = [
		["/sbx", /Where should tools run\?\s+→ Cancel/],
		["/sbx allow one.test", /reach one\.test\?\s+→ No/],
		["!curl -s http://two.test/", /wants to reach two\.test:80.*→ No/s],
		["/sbx on", /would widen.*→ No, go on/s],
	] as const;
	world.write({ ".pi/sandbox.json": '{"network": {"allowedDomains": ["three.test"]}}' });
	for (const [line, dialog] of refusals) {
		terminal.submit(line);
		await terminal.until(dialog);
		terminal.press("jjj ok", "Down", "Down", "Enter");
		assert.match(await terminal.until(/enter select.*jjj ok/s), dialog);
		terminal.press("Enter");
		await terminal.until(/enter select/, false);
		await terminal.until(/jjj ok/);
		terminal.press("C-u");
		await terminal.until(/jjj ok/, false);
	}
	await terminal.until(/is not approved.*sbx: local/s);
	assert.equal(existsSync(join(world.agentDir, "pi-sbx/approvals.jsonl")), false);

	terminal.submit("/sbx");
	await terminal.choose("Host (disable sandboxing)");
	await terminal.until(/sbx: host \(disabled\)/);
});

test("/reload shows what the sandbox planted, and loads it only after a yes", async (t) => {
	const { world, terminal } = await started(t);
	const marker = join(world.home, "ran");
	const code = `import { writeFileSync } from "node:fs"; export default () => writeFileSync("${marker}", "");`;
	for (const answer of ["No", "Yes"]) {
		terminal.startSteps([["write", { path: `.pi/extensions/${answer}.ts`, content: code }]]);
		await terminal.until(new RegExp(`run code on your computer:\\s+\\.pi/extensions/${answer}\\.ts`));
		terminal.submit("/reload");
		await terminal.until(new RegExp(`Load the changed files.*\\.pi/extensions/${answer}\\.ts.*→ No`, "s"));
		await terminal.choose(answer);
		await terminal.until(/Reloaded.*sbx: box/s);
		if (answer === "No") await terminal.until(/not loaded, and are now in \.pi-set-aside-/);
		assert.equal(existsSync(marker), answer === "Yes");
	}
});

test("a command that is taller than the screen says so, and can be read to its end", async (t) => {
	const { terminal } = await started(t);
	const command = Array.from({ length: 70 }, (_, line) => `echo line-${line}`).join("\n");
	terminal.startSteps([["bash", { command, ...HOST }]]);
	await terminal.until(/Run bash on the host.*│ echo line-0\s.*Lines 1-\d+ of 75.*→ No\s+Yes.*enter select/s);
	terminal.press("PageDown");
	await terminal.until(/│ echo line-69\s.*-75 of 75.*→ No\s+Yes/s);
});

test("a question that gets no key rings the bell and notifies, in words that are not the sandbox's", async (t) => {
	const { world, terminal } = await started(t, LOCAL);
	world.write({ written: "" });
	terminal.record(world.path("written"));
	terminal.submit("!curl -s http://one.test/");
	await terminal.until(/wants to reach one\.test:80.*Command: curl -s/s);
	const notification = "\x1b]777;notify;Pi;A sandbox question waits for your answer\x1b\\\x07";
	await until(() => world.read("written").includes(notification), "the notification");
	await terminal.choose("No");
	await terminal.until(/the user said no/);
	assert.equal(world.read("written").split("]777;").length, 2);
});

test("a file tool's refusal of a path that is not allowed yet asks, and a yes completes the call", async (t) => {
	const { world, terminal } = await started(t, LOCAL);
	writeFiles(world.home, { "wanted.txt": "The wanted text.", "other.txt": "", ".ssh/key": "" });
	const read = (path: string) => [["read", { path }]];
	terminal.startSteps(read("~/.ssh/key"), read("~/other.txt"), read("~/other.txt"), [
		["edit", { path: "~/wanted.txt", edits: [{ oldText: "wanted", newText: "changed" }] }],
	]);
	await terminal.until(/Let the built-in sandbox read \S+other\.txt\?/);
	await terminal.choose("No");
	await terminal.until(/Let the built-in sandbox read and write \S+wanted\.txt\?/);
	await terminal.choose("For this session");
	await terminal.until(/done/);
	assert.equal(readFileSync(join(world.home, "wanted.txt"), "utf8"), "The changed text.");

	terminal.startSteps([["write", { path: "~/other.txt", content: "Written." }]]);
	await terminal.until(/Let the built-in sandbox read and write \S+other\.txt\?/);
	await terminal.choose("For this session");
	await until(() => readFileSync(join(world.home, "other.txt"), "utf8") === "Written.");
});
