// What release 0.1.0 left with its users still works: its worker, and the files that it wrote and read.
// The fixtures in released/ are in its formats. Never change one to make a test pass.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { describe, test } from "node:test";
import { setAgents } from "./agents/index.ts";
import { assertDoctor } from "./kinds/doctor.ts";
import { startEngine } from "./kinds/engine.ts";
import { startExternal } from "./kinds/external/index.ts";
import { createGuest, serve } from "./kinds/guests.ts";
import { LISTENER_CWD, prepareListener } from "./kinds/listener.ts";
import { fails, LOCAL, localPi, said, succeeds } from "./local/index.ts";
import { resolving, startServer } from "./local/servers.ts";
import { piSbx } from "./support/command-line.ts";
import { installed } from "./support/host.ts";
import { NO_ROOM_FOR_A_WORKER } from "./support/image.ts";
import { readJsonLines, sandboxedPi, World, worker, writeFiles } from "./support/index.ts";
import { ALL_TOOLS, doMainJob } from "./support/main-job.ts";
import type { Pi } from "./support/pi.ts";
import { HOST_FOOTER, placeOf } from "./support/whereabouts.ts";

const RELEASED_VERSION = "pi-sbx-worker 0.1.0 (protocol 1)\n";
const LONG_TEXT = "x".repeat(20_000);

/** The text of a file in released/, with each `{{name}}` filled in. */
function fixture(name: string, { workspace, home }: World, port = 8080): string {
	const values = { workspace, home, port, start: LONG_TEXT.slice(0, 16_384) };
	const text = readFileSync(join(import.meta.dirname, "released", name), "utf8");
	return text.replace(/\{\{(\w+)\}\}/g, (_, key) => values[key]);
}

describe("the released worker serves all tools and !", { concurrency: 2 }, () => {
	const releasedWorker = () => installed("released-worker/pi-sbx-worker");

	async function assertServes(pi: Pi, folder: string) {
		await doMainJob(pi, folder);
		assert.notEqual(execFileSync(worker, ["--version"], { encoding: "utf8" }), RELEASED_VERSION);
		// A command's parent is a fork of the worker that runs it.
		const command = `"$(tr '\\0' '\\n' </proc/$PPID/cmdline | head -n 1)" --version`;
		assert.equal((await pi.call("bash", { command })).text, RELEASED_VERSION);
		const { output, exitCode } = await pi.shell(`${command}; exit 3`);
		assert.deepEqual([output, exitCode, pi.warnings], [RELEASED_VERSION, 3, []]);
	}

	test("from a socket", async (t) => {
		const world = new World(t);
		const { guest, socket, listen } = prepareListener(world, { worker: releasedWorker() });
		await listen();
		const pi = await world.startPi({ args: ["--sbx", `unix:${socket}`, ...ALL_TOOLS] });
		await pi.ready(`unix:${socket} (files not shared)`);
		await assertServes(pi, guest.hostPath(LISTENER_CWD));

		// What it does not know is refused on the host, and the connection stays.
		await pi.command("/sbx allow --session localhost:5432");
		await pi.untilNotice(/port 5432 cannot be given.*too old/, "warning");
		assert.equal((await pi.shell("echo alive")).output, "alive\n");
		const { code, stderr } = await piSbx(world, ["run", `--sbx=unix:${socket}`, "true"]);
		assert.match(stderr, /did not run.*too old.*pi-sbx worker export/);
		assert.equal(code, 125);
		setAgents(world, { agent: { build: { readOnly: true } } });
		const command = pi.start("bash", { command: "echo asked" });
		const dialog = await pi.nextDialog();
		assert.match(dialog.title, /read-only, and nothing enforces that here/);
		dialog.answer("Yes, once");
		assert.equal((await command.result).text, "asked\n");
		await pi.command("/sbx copy");
		await pi.untilNotice(/private copy could not be made.*too old/, "warning");
	});

	test("from an image that can take no other", async (t) => {
		const binds = { "/usr/local/bin/pi-sbx-worker": releasedWorker() };
		const sandbox = { binds, folders: NO_ROOM_FOR_A_WORKER };
		const { pi, world } = await sandboxedPi(t, { sandbox, pi: { args: ALL_TOOLS } });
		await assertServes(pi, world.workspace);
	});

	test("behind a server is passed over, or else named as too old", async (t) => {
		const world = new World(t);
		const binds = { "/usr/local/bin/pi-sbx-worker": releasedWorker() };
		await assertDoctor(world, (await startExternal(world, { binds })).url, 0, /round trip/);
		const { url } = await startExternal(world, { binds, folders: NO_ROOM_FOR_A_WORKER });
		await assertDoctor(world, url, 1, /too old for this kind of sandbox.*pi-sbx worker export/s);
	});
});

test("each form of the released session entry restores its selection", async (t) => {
	const world = new World(t);
	world.sbx.create({ name: "a" });
	world.sbx.create({ name: "b", status: "stopped" });
	const guest = createGuest(world, { name: "container", mounts: [world.workspace] });
	(await startEngine(world, "docker")).add({ name: "dev", guest });
	const pi = await (await world.startPi()).ready("a");

	const isInHostMode = async () => assert.deepEqual([pi.footer, await placeOf(pi)], [HOST_FOOTER, "host"]);
	const isIn =
		(name: string, place = name) =>
		async () =>
			assert.equal(await placeOf(await pi.ready(name)), place);
	// In the order of the entries.
	const checks = [
		isInHostMode,
		isIn("a"),
		isIn("b"),
		async () => {
			await isInHostMode();
			await pi.command("/sbx on");
			await isIn("b")();
		},
		async () => assert.match(await succeeds(await pi.ready("local"), "echo $http_proxy"), /^http:/),
		isIn("b"),
		isIn("docker:dev", "container"),
	];
	const [header, ...entries] = fixture("session.jsonl", world).split(/(?<=\n)/);
	assert.equal(entries.length, checks.length);
	for (const [index, check] of checks.entries()) {
		const name = `sessions/${index}.jsonl`;
		writeFiles(world.agentDir, { [name]: header + entries.slice(0, index + 1).join("") });
		await pi.switchSession(join(world.agentDir, name));
		await check();
	}
	assert.deepEqual(pi.warnings, []);
});

test("the released audit log keeps its bytes, and gets lines of the same shape", async (t) => {
	const world = new World(t);
	world.sbx.create();
	const [path, old] = [join(world.agentDir, "pi-sbx/audit.jsonl"), fixture("audit.jsonl", world)];
	writeFiles(world.agentDir, { "pi-sbx/audit.jsonl": old });
	const released = readJsonLines(path);

	// The events of the fixture, again.
	const pi = await (await world.startPi({ args: ALL_TOOLS })).ready();
	for (const [tool, input, respond] of [
		["bash", { command: "true" }, (dialog) => dialog.answer(true)],
		["read", { path: "a.txt" }, (dialog) => dialog.answer(false)],
		["ls", {}, () => pi.abort()],
	] as const) {
		const call = pi.start(tool, { ...input, execution_target: "host" });
		await respond(await pi.nextDialog());
		await call.result;
	}
	await world.print([["bash", { command: "true", execution_target: "host" }]]);
	await pi.command("/sbx off");
	await pi.call("write", { path: "a.txt", content: LONG_TEXT });
	await pi.command("/sbx on");

	assert.ok(readFileSync(path, "utf8").startsWith(old));
	const shape = (record) => ({
		...record,
		time: record.time.replace(/\d/g, "0"),
		session: typeof record.session,
	});
	assert.deepEqual(readJsonLines(path).slice(released.length).map(shape), released.map(shape));
});

describe("the released policy files and approvals", { concurrency: 2 }, () => {
	const READABLE = ["reference", "project-reference", "read-always", "read-project"];
	const WRITABLE = ["output", "write-always", "write-project"];

	async function setUp(t) {
		const world = new World(t, { files: { "app/.env": "secret", "a.lock": "", "docs/page": "" } });
		const { port } = await startServer(world, ({ headers }, response) => response.end(headers.host));
		for (const name of [...READABLE, ...WRITABLE]) world.folder(`home/${name}`, { file: name });
		const service = createServer((_, response) => response.end("from the socket"));
		await serve(world, service, join(world.folder("home/sockets"), "service.sock"));
		const user = fixture("user-sandbox.json", world, port);
		const project = fixture("project-sandbox.json", world);
		const approvals = fixture("approvals.jsonl", world, port);
		writeFiles(world.agentDir, { "sandbox.json": user, "pi-sbx/approvals.jsonl": approvals });
		world.write({ ".pi/sandbox.json": project });
		return { world, port, user, project, approvals };
	}

	/** Each of `entries` is a key and a value. Its row has the value, and the key's file and line. */
	function assertRows(page: string, file: string, text: string, entries: string[][]) {
		for (const [key, value] of entries) {
			const line = text.split("\n").findIndex((each) => each.includes(`"${key}"`)) + 1;
			const origin = new RegExp(`${file}:${line}\\b`);
			const isShown = page.split("\n").some((row) => row.includes(value) && origin.test(row));
			assert.ok(isShown, `${key} ${value}\n${page}`);
		}
	}

	test("each have their row in /sbx policy", async (t) => {
		const { world, port, user, project } = await setUp(t);
		const pageIn = async (cwd: string) => said(await world.startPi({ cwd }), "/sbx policy");
		// The project's scalars replace the user's, so those show only in another project.
		const [here, elsewhere] = [await pageIn(world.workspace), await pageIn(world.folder("other"))];
		assertRows(elsewhere, "agent/sandbox.json", user, [
			["allowRead", "~/reference"],
			["denyRead", "**/.env"],
			["allowWrite", "~/output"],
			["denyWrite", "*.lock"],
			["allowedDomains", `127.0.0.1:${port}`],
			["allowedDomains", "*.wild.test"],
			["allowedDomains", "[::1]:8443"],
			["deniedDomains", "bad.wild.test"],
			["allowNetwork", "true"],
			["allowLocalBinding", "false"],
			["allowUnixSockets", "~/sockets/service.sock"],
			["pass", "FROM_USER"],
			["memoryLimit", "1536M"],
			["mode", "shadow"],
			["enableWeakerNestedSandbox", "enableWeakerNestedSandbox"],
		]);
		assertRows(here, ".pi/sandbox.json", project, [
			["allowRead", "~/project-reference"],
			["denyWrite", "docs"],
			["allowedDomains", "listed.test"],
			["allowNetwork", "false"],
			["allowLocalBinding", "true"],
			["pass", "FROM_PROJECT"],
			["mode", "enforce"],
		]);
		const always = ["always.test", "~/read-always", "~/write-always"];
		const all = [...always, `project.test:${port}`, "~/read-project", "~/write-project"];
		const approvedOn = (page: string) => all.filter((subject) => page.includes(subject));
		assert.deepEqual([approvedOn(here), approvedOn(elsewhere)], [all, always]);
	});

	test("take effect with no question", async (t) => {
		const { world, port, user, approvals } = await setUp(t);
		// Few test machines can enforce it. The next test has it.
		writeFiles(world.agentDir, { "sandbox.json": user.replace(/"memoryLimit".*/, "") });
		const allowed = ["a.wild.test", "listed.test", "always.test", "project.test"];
		const variables = { FROM_USER: "user", FROM_PROJECT: "project", UNLISTED: "secret" };
		const env = { ...resolving(world, [...allowed, "bad.wild.test"]), ...variables };
		const pi = await localPi(world, { env });

		for (const name of READABLE)
			await fails(pi, `cat ~/${name}/file && touch ~/${name}/new`, RegExp(`^${name}.*Read-only`));
		for (const name of WRITABLE) {
			await succeeds(pi, `touch ~/${name}/new`);
			assert.ok(existsSync(join(world.home, name, "new")), name);
		}
		await fails(pi, "cat app/.env", /Permission denied/);
		for (const path of ["a.lock", "docs/page"]) await fails(pi, `echo x >${path}`, /Read-only/);
		assert.equal(await succeeds(pi, "echo $FROM_USER $FROM_PROJECT $UNLISTED"), "user project");
		for (const name of allowed) {
			assert.equal(await succeeds(pi, `curl -fsS http://${name}:${port}/`), `${name}:${port}`);
		}
		await fails(pi, `curl -fsS http://bad.wild.test:${port}/`, /403/);
		const overSocket = "curl -fsS --noproxy '*' --unix-socket ~/sockets/service.sock http://localhost/";
		assert.equal(await succeeds(pi, overSocket), "from the socket");

		assert.deepEqual(pi.dialogs, []);
		assert.match(pi.warnings.join("\n"), /enableWeakerNestedSandbox/);
		assert.doesNotMatch(pi.warnings.join("\n"), /approvals\.jsonl|\.pi\/sandbox\.json/);
		assert.equal(readFileSync(join(world.agentDir, "pi-sbx/approvals.jsonl"), "utf8"), approvals);
	});

	test("ask systemd for their memory limit", async (t) => {
		const { world } = await setUp(t);
		writeFiles(world.bin, { "systemd-run": `#!/bin/sh\necho "$@" >>${world.tmp}/asked; exit 1\n` });
		const pi = await world.startPi({ args: LOCAL });
		await pi.untilNotice(/memoryLimit/, "warning");
		assert.match(readFileSync(join(world.tmp, "asked"), "utf8"), RegExp(`MemoryMax=${1536 * 2 ** 20}\\b`));
	});
});
