// Roles and permission rules, in real Pi.
import assert from "node:assert/strict";
import { existsSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import {
	agentPi,
	bash,
	delivered,
	gate,
	parseTask,
	runTask,
	setAgents,
	setupOf,
	task,
} from "./agents/index.ts";
import { localPi, makeRepository, said } from "./local/index.ts";
import { piSbx } from "./support/command-line.ts";
import { type Call, root, signal, until, World, writeFiles } from "./support/index.ts";
import type { Pi } from "./support/pi.ts";
import { controllerOf } from "./support/whereabouts.ts";

const write = (path: string): Call => ["write", { path, content: "" }];
const DENIED = /^This call was not run: it is denied/;
const PEEK =
	'pi.registerTool({ name: "peek", description: "", parameters: { type: "object" }, execute: async () => ({ content: [{ type: "text", text: "peeked" }] }) })';

async function answered(pi: Pi, call: Call, answer?: string | boolean) {
	const turn = pi.start(...call);
	const dialog = await pi.nextDialog();
	dialog.answer(answer);
	return { question: dialog.title, text: (await turn.result).text };
}

const roleShown = (pi: Pi) =>
	pi.records.findLast(({ statusKey }) => statusKey === "pi-sbx-agent")?.statusText;

test("plan asks before each command and change, at any depth, and is stored with the session", async (t) => {
	const agents = { permission: "allow", agent: { general: { permission: { "*": "allow", task: "allow" } } } };
	const { world, pi, start } = await agentPi(t, agents, { files: { a: "text" } });
	await runTask(pi, "general", [[gate("early")], [bash("touch early")]], { background: true });
	await until(() => existsSync(world.path("early.up")));
	await pi.command("/agents plan");
	world.write({ "early.go": "" });
	(await pi.nextDialog()).answer("No");
	await until(
		async () => (await delivered(pi)).length === 1 && !(await pi.request({ type: "get_state" })).isStreaming,
	);

	assert.equal((await pi.call("read", { path: "a" })).text, "text");
	assert.match(pi.seenByModel.systemPrompt, /<role>\nYou are planning/);
	const refused = await answered(pi, write("b"));
	assert.match(refused.question, /^Allow write\?\npath: b\n[\s\S]*plan asks first/);
	assert.match(refused.text, /did not approve/);
	const nested = await answered(pi, task("general", [[task("general", [[bash("touch c")]])]]), "No");
	assert.match(nested.question, /^Allow bash, for general \(task/);
	assert.deepEqual(
		["early", "b", "c"].filter((name) => existsSync(world.path(name))),
		[],
	);
	assert.equal((await answered(pi, bash("echo yes"), "Yes, once")).text, "yes\n");
	assert.equal((await pi.shell("echo mine")).output, "mine\n");
	// The host's own dialog is the only one.
	const onHost = await answered(pi, ["bash", { command: "echo host", execution_target: "host" }], true);
	assert.equal(onHost.text, "host\n");

	const file = await pi.sessionFile();
	await pi.close();
	const later = await start("--session", file);
	assert.match((await answered(later, bash("true"))).text, /did not approve/);
	assert.equal(roleShown(later), "agent: plan");
	const menu = later.command("/agents");
	const dialog = await later.nextDialog();
	assert.match(dialog.options.join("\n"), /^build: .*\nplan: .* ✓ current\nSubagents at once: 4…$/);
	dialog.answer(dialog.options[0]);
	await menu;
	assert.deepEqual([(await later.call(...bash("echo free"))).text, roleShown(later)], ["free\n", undefined]);
});

test("a fork keeps the role, and a session file in the workspace widens nothing", async (t) => {
	const { world, pi, start } = await agentPi(t, {
		maxSubagents: 0,
		agent: { free: { permission: "allow" } },
	});
	await pi.chat();
	await pi.chat();
	await pi.command("/agents plan");
	const { messages } = await pi.request({ type: "get_fork_messages" });
	await pi.request({ type: "fork", entryId: messages.at(-1).entryId });
	assert.match((await answered(await pi.ready("local"), bash("true"))).question, /plan asks first/);

	await pi.command("/agents free");
	await pi.command("/agents limit 16");
	world.write({ "session.jsonl": readFileSync(await pi.sessionFile(), "utf8") });
	const later = await start("--session", world.path("session.jsonl"));
	assert.match((await answered(later, bash("true"))).question, /plan asks first/);
	assert.ok(!later.seenByModel.tools.some(({ name }) => name === "task"));
	assert.match(later.warnings.join(), /role and limit of subagents were not restored/);
});

test("questions that wait behind each other block neither a stop nor the approval of a file", async (t) => {
	const { world, pi } = await agentPi(t, { permission: { bash: "ask" } });
	const start = (command: string) => runTask(pi, "general", [[bash(command)]], { background: true });
	const [, second] = [await start("echo 1"), await start("touch 2"), await start("echo 3")];
	const dialog = await pi.nextDialog();
	assert.match(await said(pi, `/subagents stop ${second.id}`), /stopped/);
	world.write({ ".pi/subagents.json": '{"maxSubagents": 5}' });
	const listing = pi.command("/agents limit 3");
	// The controller answers in order, so by now it has asked about the file.
	await pi.command("/sbx revoke");
	dialog.answer("Yes, for this session");
	const approval = await pi.nextDialog();
	assert.match(approval.title, /would change what agents may do/);
	approval.answer();
	await listing;
	await until(
		async () => (await delivered(pi)).length === 3 && !(await pi.request({ type: "get_state" })).isStreaming,
	);

	const turn = pi.startSteps([bash("touch a")], [bash("touch b")]);
	(await pi.nextDialog()).answer("No, and stop the agent");
	assert.deepEqual([(await turn.results).length, pi.dialogs.length], [1, 3]);
});

test("a role that does not exist runs nothing, and --sbx-agent needs no file", async (t) => {
	const world = new World(t);
	const run = (role: string) =>
		world.print([bash("touch ran")], { args: ["--sbx", "local", "--sbx-agent", role] });
	const { results, code } = await run("plna");
	assert.match(results[0].text, /"plna" is not a role.*: build, plan\./);
	assert.equal(code, 125);
	assert.match((await run("plan")).results[0].text, /no way to ask. For bash `touch ran`, plan asks first/);
	assert.equal(existsSync(world.path("ran")), false);
});

test("explore changes nothing, because the kernel refuses it, and asks where nothing does", async (t) => {
	const { world, pi } = await agentPi(
		t,
		{ agent: { explore: { permission: { task: "allow" } } } },
		{ files: { a: "text\n", "sub/b": "" } },
	);
	await makeRepository(world);
	const before = statSync(world.path("a"));
	const python = (code: string) => `python3 -c 'import os, socket, fcntl; ${code}'`;
	const changes = [
		...[
			"echo >>a",
			"touch new",
			"rm a",
			"mv a b",
			"ln a b",
			"ln -s a b",
			"mkdir b",
			"rm -r sub",
			"truncate -s0 a",
		],
		...[
			"chmod +x a",
			"touch -c a",
			"sed -i s/t/T/ a",
			"git commit --allow-empty -m x",
			"touch /tmp/x",
			"ln a $TMPDIR/a",
		],
		...[
			'os.truncate("a", 0)',
			'os.setxattr("a", "user.x", b"")',
			"socket.socket(socket.AF_UNIX)",
			"socket.socketpair(type=socket.SOCK_DGRAM)",
		].map(python),
		"kill -0 $PPID",
	];
	const attempt = bash(
		`${changes.map((line) => `(${line}) 2>/dev/null && echo ${JSON.stringify(`DID ${line}`)}`).join("\n")}\necho end`,
	);
	const reading = bash("git status --short; git log --format=%s; sort a >$TMPDIR/x; cat $TMPDIR/x - <<<here");
	const { text } = await runTask(pi, "explore", [
		[attempt, reading],
		[task("general", [[attempt, write("b")]])],
	]);
	assert.match(text, /^end\n\n--\nFirst\ntext\nhere\n\n--\n.*\n.*\nend\n\n--\nTool write not found/);
	assert.deepEqual(
		[statSync(world.path("a")).ctimeMs, world.read("a"), pi.dialogs],
		[before.ctimeMs, "text\n", []],
	);
	assert.deepEqual((await setupOf(pi, "explore")).tools.toSorted(), [
		"bash",
		"find",
		"grep",
		"ls",
		"read",
		"task",
	]);
	assert.equal((await pi.call(...bash("touch new; ls /tmp | grep -c read-only"))).text.split("\n")[0], "0");

	await pi.command("/sbx off");
	const { question, text: refused } = await answered(pi, task("explore", [[bash("rm a")]]), "No");
	assert.match(question, /^Allow bash on the host, for explore[\s\S]*nothing enforces that here/);
	assert.match(parseTask(refused).text, /did not approve/);
});

test("rules hold for each spelling of a path, for other tools, in host mode and after a lost controller", async (t) => {
	const permission = {
		bash: { "rm *": "deny" },
		edit: { "sub/locked/*": "deny", "~/notes/*": "deny" },
		read: { "**/*.env": "deny" },
		peek: "deny",
	};
	const world = new World(t, { files: { ".env": "", "sub/locked/a": "" } });
	await makeRepository(world);
	setAgents(world, { permission });
	const pi = await localPi(world, { cwd: world.path("sub"), after: [world.extension(PEEK)] });
	const calls: Call[] = [
		...[
			"locked/b",
			"./x/../locked/b",
			"@locked/b",
			world.path("sub/locked/b"),
			`file://${world.path("sub/locked/b")}`,
			"~/notes/a",
		].map(write),
		["read", { path: "../.env" }],
		["read", { path: world.path(".env"), execution_target: "host" }],
		bash("git status && rm -r locked"),
		bash("ls && git log > locked/b"),
	];
	const check = async () => {
		for (const { text } of await pi.calls(...calls)) assert.match(text, DENIED);
		assert.equal((await pi.call(...write("free"))).isError, false);
	};
	await check();
	assert.match(
		(await pi.call(...bash("ls; rm x"))).text,
		/bash `rm x`, .*subagents.json:\d+ has bash "rm \*": deny\.$/,
	);
	const since = pi.footers.length;
	signal(controllerOf(world));
	await pi.untilFooter(/reconnecting/, since);
	await pi.ready("local");
	await check();
	await pi.command("/sbx off");
	await check();
	assert.deepEqual([existsSync(world.path("sub/locked/b")), pi.dialogs], [false, []]);
});

test("a yes for the session covers waiting and later calls and subagents, but no denial, until it is revoked", async (t) => {
	const permission = { bash: { "*": "ask", "echo secret *": "deny" }, peek: "ask" };
	const { world, pi } = await agentPi(t, { permission }, { extension: PEEK });
	const turn = pi.startSteps(
		[bash("echo 1"), bash("echo 2")],
		[task("general", [[bash("echo 3")]]), bash("echo secret")],
	);
	const dialog = await pi.nextDialog();
	assert.match(dialog.title, /covers bash `echo \*`/);
	dialog.answer("Yes, for this session");
	const [one, two, three, secret] = await turn.results;
	assert.deepEqual([one.text, two.text, parseTask(three).text, pi.dialogs.length], ["1\n", "2\n", "3\n", 1]);
	assert.match(secret.text, DENIED);
	assert.match(await said(pi, "/sbx revoke tool:bash"), /tool:bash `echo \*` for build/);
	assert.match((await answered(pi, bash("echo 1"))).text, /did not approve/);

	assert.equal((await answered(pi, ["peek", {}], "Yes, once")).text, "peeked");
	const aborted = pi.start(...bash("touch never"));
	await pi.nextDialog();
	await pi.abort();
	assert.match((await aborted.result).text, /aborted/);
	setAgents(world, { permission: { "p*": "deny" } });
	assert.match((await pi.call("peek", {})).text, DENIED);
	assert.equal(
		pi.notices.filter(({ message }) => /run on the host, outside the sandbox: peek\./.test(message)).length,
		1,
	);
});

test("a broken file refuses the model's calls and names its line, until it is mended", async (t) => {
	const { world, pi } = await agentPi(t);
	writeFiles(world.agentDir, { "subagents.json": '{"subagents": {\n"permision": {"bash": "deny"}}}' });
	const cause = /subagents.json:2: subagents has no key permision; did you mean permission\?/;
	for (const { text } of await pi.calls(bash("true"), task("general", []))) assert.match(text, cause);
	assert.deepEqual(
		pi.warnings.map((text) => cause.test(text)),
		[true],
	);
	rmSync(join(world.agentDir, "subagents.json"));
	assert.equal((await pi.call(...bash("echo ok"))).text, "ok\n");
});

test("the project's file narrows at once, and widens only once it is approved", async (t) => {
	const project = {
		maxSubagents: 2,
		subagents: { permission: { bash: { "git *": "allow", "ls *": "deny" } } },
	};
	const world = new World(t, { files: { ".pi/subagents.json": JSON.stringify(project) } });
	setAgents(world, { maxSubagents: 0, permission: { bash: { "git *": "deny" } } });
	const calls = [bash("git --version"), bash("ls"), task("general", ["hello"])];
	const unattended = () => world.print(calls, { args: ["--sbx", "local"] });
	const errors = (results) => results.map(({ isError }) => isError);
	const refused = await unattended();
	assert.deepEqual(errors(refused.results), [true, true, true]);
	assert.match(
		refused.stderr,
		/\.pi\/subagents.json is not approved.*run 2 subagents at once, all agents: bash "git \*": allow \(over your own rules\)/,
	);

	const pi = await world.startPi({ args: ["--sbx", "local"] });
	const dialog = await pi.nextDialog();
	assert.match(dialog.title, /would change what agents may do:\n {2}run 2 subagents/);
	dialog.answer("Yes, until the file changes");
	assert.deepEqual(errors(await (await pi.ready("local")).calls(...calls)), [false, true, false]);
	assert.match(await said(pi, "/sbx revoke .pi/subagents.json"), /^Revoked/);
	assert.deepEqual(errors(await pi.calls(...calls)), [true, true, true]);
	assert.match(
		(await piSbx(world, ["allow", "--project", "./a/.pi/subagents.json"])).stderr,
		/There is no file/,
	);
	assert.equal((await piSbx(world, ["allow", "--project", ".pi/subagents.json"])).code, 0);
	assert.deepEqual(errors(await pi.calls(...calls)), [false, true, false]);
});

test("a role has its own model, steps and time, and its clock stops while a question waits", async (t) => {
	const agent = {
		brief: { steps: 3, model: "scripted/thinker", thinking: "low" },
		quick: { timeout: 3, permission: { edit: "ask" } },
		auditor: { readOnly: true },
	};
	const { world, pi } = await agentPi(t, { agent }, { args: ["--sbx-agent", "brief"] });
	const model = async () => {
		const { model, thinkingLevel } = await pi.request({ type: "get_state" });
		return `${model.id} ${thinkingLevel}`;
	};
	for (const count of ["\n\n", "\n\n\n\n"]) {
		const results = await pi.startSteps(...Array(9).fill([bash("echo >>count")])).results;
		assert.deepEqual([results.length, world.read("count")], [3, count]);
	}
	assert.equal((await pi.startSteps(...Array(9).fill([["missing", {}]])).results).length, 3);
	assert.equal(await model(), "thinker low");

	await pi.command("/agents quick");
	assert.equal(await model(), "model off");
	const turn = pi.startSteps([write("a")], [bash("touch b; sleep 600")]);
	const dialog = await pi.nextDialog();
	await sleep(3200);
	dialog.answer("Yes, once");
	assert.match((await turn.results)[1].text, /aborted/);
	assert.deepEqual(
		[existsSync(world.path("b")), pi.warnings.at(-1)],
		[true, "Agent quick was stopped at its timeout of 3 s."],
	);

	await pi.command("/agents auditor");
	const [command, edit] = await pi.calls(bash("rm a"), write("c"));
	assert.match(
		`${command.text}\n${edit.text}`,
		/Permission denied[\s\S]*only in \$TMPDIR[\s\S]*auditor is read-only/,
	);
});

test("the API has the context and events, and registers agents, tools and gates for subagents", async (t) => {
	const extension = `import(${JSON.stringify(join(root, "extension/api.ts"))}).then(({ withSandboxApi }) => withSandboxApi(pi, (api) => {
		const seen = [];
		api.onTask((event) => seen.push(event));
		api.onPermission((event) => seen.push(event));
		api.onTask(() => { throw new Error("oops") });
		api.onSubagentCall(({ tool }) => ({ block: tool === "ls", reason: "no listing." }));
		api.registerAgent("reader", { description: "Reads", readOnly: true });
		api.registerAgent("broken", { steps: "many" });
		api.registerSubagentTool({ name: "stamp", description: "", parameters: { type: "object" }, async execute(_, sandbox) {
			const { exitCode } = await sandbox.exec("touch stamped");
			const { content } = await sandbox.runTool("bash", { command: "pwd" });
			return { content: [{ type: "text", text: JSON.stringify({ exitCode, cwd: content[0].text, ...sandbox.context }) }] };
		} });
		pi.registerCommand("seen", { handler: (_, c) => c.ui.notify(JSON.stringify([api.context(), ...seen.splice(0)])) });
	}))`;
	const { world, pi } = await agentPi(t, {}, { extension: `return ${extension}` });
	const { id, text } = await runTask(pi, "reader", [[["stamp", {}]], [["ls", {}]]]);
	const context = { role: "build", agent: "reader", task: id, depth: 1 };
	const [stamp, listing] = text.split("\n--\n");
	assert.deepEqual(JSON.parse(stamp), { exitCode: 1, cwd: `${world.workspace}\n`, ...context });
	assert.equal(listing, "This call was not run: no listing.");
	const [own, first, ...rest] = JSON.parse(await said(pi, "/seen"));
	assert.deepEqual(
		[own, first],
		[
			{ role: "build", agent: "build", depth: 0 },
			{ type: "start", context, description: "a test" },
		],
	);
	assert.deepEqual(rest.pop(), { type: "end", context, description: "a test", state: "completed", text });
	assert.deepEqual(rest[1], {
		context,
		tool: "bash",
		input: { command: "touch stamped" },
		reasons: [],
		isAllowed: true,
		wasAsked: false,
	});
	assert.match(pi.warnings.join("\n"), /left out: steps must be a whole number[\s\S]*listener failed: oops/);
	await runTask(pi, "general", [[["stamp", {}]]]);
	assert.equal(existsSync(world.path("stamped")), true);
	assert.ok(!pi.seenByModel.tools.some(({ name }) => name === "stamp"));
});

test("an extension's gate or tool that hangs, throws or returns no result does not hold a task", async (t) => {
	const extension = `return import(${JSON.stringify(join(root, "extension/api.ts"))}).then(({ withSandboxApi }) => withSandboxApi(pi, (api) => {
		const never = () => new Promise(() => {});
		api.onSubagentCall(({ tool }) => tool === "ls" ? never() : tool === "find" ? JSON.parse("{") : undefined);
		for (const [name, execute] of [["hangs", never], ["plain", () => "text"]])
			api.registerSubagentTool({ name, description: "", parameters: { type: "object" }, execute });
	}))`;
	const { pi } = await agentPi(t, { agent: { quick: { timeout: 1 } } }, { extension });
	const results = await pi.calls(task("quick", [[["ls", {}]]]), task("quick", [[["hangs", {}]]]));
	for (const { text } of results) assert.match(text, /stopped at its timeout of 1 s/);
	const { text } = await runTask(pi, "general", [[["plain", {}]], [["find", { pattern: "*" }]]]);
	assert.match(text, /plain has a fault: it must return.*\n--\nThis call was not run: .*JSON/);
});
