// Who decides that a sandbox gets a port of the host. tests/kinds/conformance.ts carries bytes in each kind.
import assert from "node:assert/strict";
import { once } from "node:events";
import { rmSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { describe, test } from "node:test";
import { serve } from "./kinds/guests.ts";
import { startSshd } from "./kinds/sshd.ts";
import { localPi, said, setPolicy } from "./local/index.ts";
import { startServer } from "./local/servers.ts";
import { piSbx, piSbxSays, startPiSbx } from "./support/command-line.ts";
import { until, World, worker, writeFiles } from "./support/index.ts";
import { freePort } from "./support/ports.ts";

async function setUp(t) {
	const world = new World(t);
	const { port } = await serve(
		world,
		createServer((socket) => socket.end("from the host\n")),
	);
	return { world, port, read: `cat </dev/tcp/127.0.0.1/${port}` };
}

describe("a port of the host", { concurrency: 2 }, () => {
	test("in a project's file needs approval, also with sbx", async (t) => {
		const { world, port, read } = await setUp(t);
		world.write({ ".pi/sandbox.json": JSON.stringify({ network: { hostPorts: [port] } }) });
		world.sbx.create();
		const pi = await world.startPi();
		const first = await pi.nextDialog();
		assert.match(first.title, RegExp(`would widen the sandbox's access:\\n.*hostPorts ${port}`));
		first.answer(first.options[0]);
		await pi.ready();
		await pi.untilNotice(/hostPorts are left out/, "warning");
		assert.match((await pi.shell(read)).output, /Connection refused/);
		await pi.command("/sbx on");
		(await pi.nextDialog()).answer("Yes, until the file changes");
		await pi.ready();
		assert.equal((await pi.call("bash", { command: read })).text, "from the host\n");
		assert.match(pi.seenByModel.systemPrompt, RegExp(`ports of the user's computer: ${port}\\.`));
		assert.match(
			await said(pi, "/sbx log"),
			RegExp(`approved the policy file.*\\n.*reached localhost:${port}`),
		);

		await pi.command("/sbx revoke .pi/sandbox.json");
		assert.match((await pi.shell(read)).output, /Connection refused/);
		await pi.command(`/sbx allow --session localhost:${port}`);
		assert.equal((await pi.shell(read)).output, "from the host\n");
		await pi.command("/sbx revoke localhost");
		assert.match((await pi.shell(read)).output, /Connection refused/);
	});

	test("in a file that does not parse gets a warning, however the file was saved", async (t) => {
		const { world, port, read } = await setUp(t);
		world.sbx.create();
		const policy = `\ufeff{ "network": { "hostPorts": [${port}] }`;
		for (const encoding of ["utf8", "utf16le"]) {
			writeFiles(world.agentDir, { "sandbox.json": Buffer.from(policy, encoding) });
			rmSync(join(world.agentDir, "pi-sbx/audit.jsonl"), { force: true });
			assert.match((await piSbx(world, ["run", "bash", "-c", read])).stderr, /Connection refused/);
			assert.match(await piSbxSays(world, "log"), /gets no port of the host.*sandbox\.json:1/, encoding);
		}
	});

	test("is not given by a stored approval for the proxy, and follows the command line", async (t) => {
		const world = new World(t);
		const { port } = await startServer(world, (_, response) => response.end("served"));
		writeFiles(world.agentDir, { "pi-sbx/approvals.jsonl": `{"allow":{"domain":"localhost:${port}"}}\n` });
		const pi = await localPi(world);
		const reached = async () =>
			(
				await pi.shell(
					`for name in host.sandbox.internal localhost; do curl -fs $name:${port} || echo -n none; echo; done`,
				)
			).output
				.trim()
				.split("\n")
				.slice(0, 2);
		assert.deepEqual(await reached(), ["served", "none"]);
		const refused = await pi.call("bash", { command: `curl -sS localhost:${port}` });
		assert.match(refused.text, RegExp(`The host has a server on port ${port}.*/sbx allow localhost:${port}`));
		assert.doesNotMatch((await pi.call("bash", { command: "curl -sS localhost:2" })).text, /pi-sbx/);
		await piSbxSays(world, "allow", "--project", `127.0.0.1:${port}`);
		assert.deepEqual(await reached(), ["served", "served"]);

		assert.match(
			await said(pi, "/sbx policy"),
			/^The built-in sandbox's policy\.\n.*hostPorts \d+ {2}\(approved for this/s,
		);

		const many = await pi.shell(
			`seq 300 | xargs -P 150 -I{} bash -c 'exec 3<>/dev/tcp/localhost/${port}; printf "GET / HTTP/1.0\\r\\n\\r\\n" >&3; grep -c served <&3' | grep -c 1`,
		);
		assert.equal(many.output, "300\n");
		assert.match(
			await piSbxSays(world, "revoke", `localhost:${port}`),
			/Revoked:\n.*always.*\n.*\n.*host port/,
		);
		assert.match((await pi.shell(`curl -sS localhost:${port}`)).output, /connect to (server|localhost)/);
		assert.deepEqual(pi.dialogs, []);
	});

	test("follows the approvals under a program that keeps running, and a file is approved by its name", async (t) => {
		const { world, port, read } = await setUp(t);
		const script = `until ${read}; do sleep 0.1; done; read; ${read}; echo ended`;
		const child = startPiSbx(world, [
			"run",
			"--sbx=local",
			"bash",
			"-c",
			`exec 2>/dev/null; echo started; ${script}`,
		]);
		await once(child.stdout, "data");
		await piSbxSays(world, "allow", "--project", `localhost:${port}`);
		await once(child.stdout, "readable");
		assert.match(await piSbxSays(world, "revoke", "localhost"), /host port/);
		child.stdin.end();
		assert.equal(await text(child.stdout), "from the host\nended\n");

		world.write({ ".pi/sandbox.json": JSON.stringify({ network: { hostPorts: [port] } }) });
		assert.match((await piSbx(world, ["allow", ".pi/sandbox.json"])).stderr, /Nothing was approved/);
		assert.match(await piSbxSays(world, "allow", "--project", ".pi/sandbox.json"), /changes:\n.*hostPorts/);
		assert.equal(await piSbxSays(world, "run", "--sbx=local", "bash", "-c", read), "from the host\n");
		assert.match(await piSbxSays(world, "revoke", ".pi/sandbox.json"), /the policy file/);
		assert.match(await piSbxSays(world, "allow", "--project", "localhost:80"), /as host.sandbox.internal:80/);
	});

	test("with no server behind it is explained, and one that the sandbox has is tried again", async (t) => {
		const { world, port, read } = await setUp(t);
		const unused = await freePort();
		setPolicy(world, { network: { hostPorts: [unused] } });
		const pi = await localPi(world);
		assert.match(
			(await pi.call("bash", { command: `cat </dev/tcp/127.0.0.1/${unused}` })).text,
			/nothing listens there/,
		);

		await pi.shell(
			`python3 -m http.server -b 127.0.0.1 ${port} >/dev/null 2>&1 & echo $! >pid; until curl -so /dev/null localhost:${port}; do sleep 0.1; done`,
		);
		await pi.command(`/sbx allow --session localhost:${port}`);
		await pi.untilNotice(RegExp(`port ${port} cannot be given to the sandbox: Address`), "warning");
		await pi.shell("kill $(cat pid)");
		await until(async () => (await pi.shell(read)).output === "from the host\n");
		assert.equal(pi.warnings.length, 1);
	});

	test("goes to another machine only after a yes, and never past a denial", async (t) => {
		const { world, port, read } = await setUp(t);
		await startSshd(world);
		setPolicy(world, { network: { hostPorts: [port] } });
		const run = (name: string) => piSbx(world, ["run", `--sbx=${name}`, "bash", "-c", read]);
		assert.match((await run("ssh:far")).stderr, /Connection refused/);
		assert.match(await piSbxSays(world, "log"), /ssh:far may be on another machine, and does not get/);
		const pi = await world.startPi({ args: ["--sbx", "ssh:far"] });
		(await pi.nextDialog()).answer("For this project");
		await pi.ready("ssh:far (files not shared)");
		await pi.close();
		assert.equal((await run("ssh:far")).stdout, "from the host\n");
		assert.match((await run("ssh:agent@far")).stderr, /Connection refused/);
		setPolicy(world, { network: { hostPorts: [port], deniedDomains: ["localhost"] } });
		assert.match((await run("local")).stderr, /Connection refused/);
		setPolicy(world, { network: { hostPorts: [port], allowLocalBinding: false } });
		assert.equal((await run("local")).stdout, "from the host\n");
	});

	test("is left alone by a worker that shares the host's network", async (t) => {
		const world = new World(t);
		const port = await freePort();
		setPolicy(world, { network: { hostPorts: [port] } });
		const socket = `${world.root}/worker.sock`;
		void world.run(worker, ["listen", socket]);
		const script = `while (: </dev/tcp/127.0.0.1/${port}) 2>/dev/null; do sleep 0.1; done; echo free`;
		assert.equal(
			await piSbxSays(world, "run", `--sbx=unix:${socket}`, "--sbx-wait=60", "bash", "-c", script),
			"free\n",
		);
	});
});
