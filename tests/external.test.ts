// Choosing an External Sandbox server, and what its mounts decide. The server is the tests' own.
import assert from "node:assert/strict";
import { existsSync, symlinkSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { describe, test } from "node:test";
import { bash, setAgents } from "./agents/index.ts";
import { answering } from "./history/index.ts";
import { assertDoctor } from "./kinds/doctor.ts";
import { machineOf } from "./kinds/external/guest.ts";
import { MOUNT_POINT, startExternal } from "./kinds/external/index.ts";
import { createGuest, serve } from "./kinds/guests.ts";
import { piSbxSays } from "./support/command-line.ts";
import { GUEST_HOME, World } from "./support/index.ts";
import { ALL_TOOLS } from "./support/main-job.ts";
import { freePort } from "./support/ports.ts";
import { placeOf } from "./support/whereabouts.ts";

const VARIABLE = "EXTERNAL_SANDBOX_API_URL";
const pwd = async (pi) => (await pi.shell("pwd")).output?.trim();

describe("a server is chosen", { concurrency: 2 }, () => {
	test("with the command line of external-sandbox-pi, and with no proxy", async (t) => {
		const world = new World(t, { sbx: false });
		const { url, server } = await startExternal(world);
		const proxied: string[] = [];
		const { port } = await serve(
			world,
			createServer().on("connection", () => proxied.push("a connection")),
		);
		const proxies = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];
		const env = Object.fromEntries(proxies.map((name) => [name, `http://127.0.0.1:${port}`]));
		const flags = ["--sandbox-url", `${url}/`, "--sandbox-cwd", "/tmp", "--sandbox-timeout", "0.3"];
		const pi = await (await world.startPi({ args: ["--no-builtin-tools", ...flags], env })).ready(url);
		assert.match(
			(await pi.call("bash", { command: "pwd; sleep 600" })).text,
			/^\/tmp\n.*timed out after 0.3/s,
		);
		await pi.newSession();
		await (await pi.ready(url)).chat();
		assert.deepEqual(
			pi.seenByModel.tools
				.map(({ name }) => name)
				.sort()
				.join(),
			ALL_TOOLS[1],
		);
		assert.deepEqual([proxied, new Set(server.requests)], [[], new Set(["GET /health", "GET /codex"])]);
	});

	test("as the default, and then has its tools in an unattended Pi too", async (t) => {
		const world = new World(t, { sbx: false });
		world.env[VARIABLE] = (await startExternal(world)).url;
		const options = { args: ["--no-builtin-tools"] };
		assert.match((await world.print([], options)).stderr, /`--sbx external` uses the server in/);
		await piSbxSays(world, "default", "external");
		assert.equal((await world.print([bash("pwd")], options)).results[0].text, `${MOUNT_POINT}\n`);
	});

	test("by its variable only when asked, and is stored by its URL", async (t) => {
		const world = new World(t);
		const { url, server } = await startExternal(world);
		const pi = await world.startPi({ env: { [VARIABLE]: `${url}/` } });
		await pi.untilNotice(/No sbx sandbox mounts/);
		assert.deepEqual([await placeOf(pi), server.started], ["nowhere", []]);
		const menu = pi.command("/sbx");
		const dialog = await pi.nextDialog();
		assert.ok(
			dialog.options.some((option) => option.startsWith(`${url} (ready, stand-in on `)),
			`${dialog.options}`,
		);
		dialog.answer();
		await menu;
		await pi.command("/sbx external");
		assert.equal(await pwd(await pi.ready(url)), MOUNT_POINT);

		await pi.chat();
		const later = await world.startPi({ args: ["--session", await pi.sessionFile()] });
		await later.ready(url);
	});

	test("and an sbx sandbox that is named external can still be reached", async (t) => {
		const world = new World(t);
		world.sbx.create({ name: "external" });
		const pi = await (await world.startPi({ args: ["--sbx", "external"] })).ready("external");
		await pi.command("/sbx on");
		assert.match(await piSbxSays(world, "default", "external"), /sbx:external/);
		await pi.chat();
		const env = { [VARIABLE]: (await startExternal(world)).url };
		const later = await world.startPi({ args: ["--session", await pi.sessionFile()], env });
		assert.equal(await placeOf(await later.ready("sbx:external")), "external");
	});

	for (const [args, cause, options = {}] of [
		[["--sbx", "http://example.test:8686"], /no login, so its host must be 127.0.0.1/],
		[["--sandbox-url", "off"], /has the form http:\/\/127.0.0.1:PORT/],
		[["--sbx", "external"], /EXTERNAL_SANDBOX_API_URL, and that variable is not set/],
		[["--sbx", "external"], /EXTERNAL_SANDBOX_API_URL, and that variable is not set/, { sbx: false }],
		[
			["--sbx", "external"],
			/in EXTERNAL_SANDBOX_API_URL, the API has no login/,
			{ url: "http://example.test" },
		],
		[["--sbx", "off", "--sandbox-url", "http://localhost:1"], /--sbx and --sandbox-url set the same thing/],
		[["--sandbox-timeout", "soon"], /--sandbox-timeout is "soon"/],
	]) {
		test(`never with ${args.join(" ")} and ${JSON.stringify(options)}`, async (t) => {
			const pi = await new World(t, options).startPi({ args, env: { [VARIABLE]: options.url } });
			await pi.untilNotice(cause, "warning");
			assert.equal(await placeOf(pi), "nowhere");
		});
	}
});

test("what is no server is named as such, and no redirect is followed", async (t) => {
	const world = new World(t);
	const { url, server } = await startExternal(world);
	const health = { status: "ready", backend: "b", architecture: "a", defaultCwd: "/", mounts: [] };
	const mounted = (mount) =>
		JSON.stringify({ ...health, mounts: [{ hostPath: "/a", guestPath: "/b", mode: "rw", ...mount }] });
	let answer = null;
	const { port } = await serve(
		world,
		createServer((_, response) => answer(response)),
	);
	for (const [respond, cause] of [
		[
			(response) => response.writeHead(307, { Location: `${url}/health` }).end(),
			/a redirect \(307.*none is followed/,
		],
		[(response) => response.writeHead(404).end("\x1b[2Jnope"), /answered 404 Not Found.*\\u\{1b\}\[2Jnope/s],
		[(response) => response.end("<html>"), /did not answer as an External Sandbox server does/],
		[(response) => response.end(mounted({ mode: "rwx" })), /unknown variant `rwx`/],
		[(response) => response.end(mounted({ hostPath: "a" })), /a path is not absolute/],
		[(response) => response.end(" ".repeat(300_000)), /length limit exceeded/],
		[
			(response) => response.end(JSON.stringify({ ...health, status: "stopped" })),
			/says that it is "stopped"/,
		],
		[(response) => response.end(JSON.stringify(health)), /did not answer as its protocol says.*200 OK/s],
	]) {
		answer = respond;
		await assertDoctor(world, `http://localhost:${port}`, 1, cause);
	}
	answer = () => {};
	await assertDoctor(world, `http://127.0.0.1:${port}`, 1, /did not answer within/, {
		PI_SBX_TIMINGS: "query=200",
	});
	await assertDoctor(
		world,
		`http://127.0.0.1:${await freePort()}`,
		1,
		/No server listens at.*npx external-sandbox/s,
	);
	assert.deepEqual(server.requests, []);
});

describe("a server's mounts", { concurrency: 2 }, () => {
	/** The workspace at /mnt/project, at a symlink to it and at its own path, and a read-only folder. */
	async function withPreservedPaths(t) {
		const world = new World(t, { files: { "a.txt": "one\n", "secret.txt": "hidden\n" } });
		const [link, docs] = [join(world.root, "link"), world.folder("docs", { "d.txt": "docs\n" })];
		symlinkSync(world.workspace, link);
		const mounts = [
			...[MOUNT_POINT, link, world.workspace].map((guest) => ({ host: world.workspace, guest })),
			{ host: docs, guest: "/mnt/docs", readOnly: true },
		];
		const external = await startExternal(world, { mounts, env: { TMPDIR: link, HOME: MOUNT_POINT } });
		return { world, docs, ...external, aliases: [world.workspace, link, MOUNT_POINT] };
	}

	test("map paths, fill the prompt, keep the worker out, and are checkpointed", async (t) => {
		const { world, docs, url, aliases } = await withPreservedPaths(t);
		const pi = await (await world.startPi({ args: ["--sbx", url, ...ALL_TOOLS] })).ready(url);
		assert.equal(await pwd(pi), world.workspace);
		for (const folder of aliases)
			assert.equal((await pi.call("read", { path: `${folder}/a.txt` })).text, "one\n");
		assert.equal((await pi.call("read", { path: `${docs}/d.txt` })).text, "docs\n");
		assert.match((await pi.call("write", { path: `${docs}/d.txt`, content: "" })).text, /EROFS.*\/mnt\/docs/);
		assert.ok(
			pi.seenByModel.systemPrompt.includes(`"/mnt/docs" (${JSON.stringify(docs)} on the host, read-only)`),
		);
		assert.equal((await pi.call("ls", {})).text, "a.txt\nsecret.txt");

		await pi.call("bash", { command: `echo two >${MOUNT_POINT}/a.txt` });
		await answering(pi, "/sbx undo", true);
		assert.deepEqual([world.read("a.txt"), pi.warnings], ["one\n", []]);
		world.env[VARIABLE] = url;
		assert.ok((await piSbxSays(world, "ls")).includes(`${aliases[0]}, ${aliases[1]}, ${docs} (read-only)\n`));
	});

	test("are under a rule at each of their paths", async (t) => {
		const { world, url, aliases } = await withPreservedPaths(t);
		setAgents(world, { permission: { read: { "secret.txt": "deny" } } });
		const pi = await (await world.startPi({ args: ["--sbx", url] })).ready(url);
		for (const folder of aliases) {
			assert.equal((await pi.call("read", { path: `${folder}/a.txt` })).text, "one\n");
			assert.match((await pi.call("read", { path: `${folder}/secret.txt` })).text, /it is denied/);
		}
	});

	test("lead to a private copy from each of their paths", async (t) => {
		const { world, url, aliases } = await withPreservedPaths(t);
		const pi = await world.startPi({ args: ["--sbx", url, "--sbx-copy=on"] });
		await pi.ready(`${url} (copy; project not protected)`);
		for (const [index, folder] of aliases.entries())
			await pi.call("write", { path: `${folder}/${index}`, content: "x" });
		assert.equal((await pi.shell("cat 0 1 2")).output, "xxx");
		assert.deepEqual(
			[0, 1, 2].filter((index) => existsSync(world.path(`${index}`))),
			[],
		);
	});

	test("that hold Pi's credentials get a warning", async (t) => {
		const world = new World(t);
		const { url } = await startExternal(world, {
			mounts: [{ host: world.root, guest: "/mnt/all", readOnly: true }],
		});
		const pi = await (await world.startPi({ args: ["--sbx", url] })).ready(url);
		await pi.untilNotice(/exposes Pi's credentials/, "warning");
	});

	test("that lack the project leave tools in the server's own folder", async (t) => {
		const world = new World(t);
		const { url } = await startExternal(world, { mounts: [] });
		const pi = await (await world.startPi({ args: ["--sbx", url] })).ready(`${url} (files not shared)`);
		assert.equal(await pwd(pi), GUEST_HOME);
	});

	test("that are another project's get a warning", async (t) => {
		const world = new World(t);
		const other = world.folder("other");
		const { url } = await startExternal(world, { mounts: [{ host: other, guest: MOUNT_POINT }] });
		const pi = await world.startPi({ args: ["--sbx", url] });
		await pi.untilNotice(
			`Sandbox ${url} does not mount ${world.workspace}, so tools work in ${other} of this computer. Use a sandbox that mounts this project, or start Pi in that folder.`,
			"warning",
		);
	});

	test("that are another project's after a restart get no call, even with a named folder", async (t) => {
		const world = new World(t);
		const { url, server } = await startExternal(world);
		const pi = await (await world.startPi({ args: ["--sbx", url, "--sbx-cwd", MOUNT_POINT] })).ready(url);
		const [ours, other] = [server.machine, world.folder("other")];
		await server.stop();
		server.machine = machineOf(createGuest(world, { mounts: [{ host: other, guest: MOUNT_POINT }] }));
		await server.start();
		await pi.untilFooter(`sbx: reconnecting: ${url}`);
		const write = async () => (await pi.call("write", { path: "a", content: "" })).text;
		assert.match(await write(), /not run.*has other mounts now, and does not mount/s);
		server.machine = ours;
		await pi.ready(url);
		assert.match(await write(), /^Success/);
		assert.deepEqual([existsSync(world.path("a")), existsSync(join(other, "a"))], [true, false]);
	});
});
