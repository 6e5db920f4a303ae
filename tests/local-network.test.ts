// The built-in sandbox's proxy, between real clients and the test's own servers.
import assert from "node:assert/strict";
import { join } from "node:path";
import { describe, test } from "node:test";
import {
	fails,
	git,
	LOCAL,
	localPi,
	makeRepository,
	restarted,
	said,
	setPolicy,
	succeeds,
} from "./local/index.ts";
import { certificateFor, filesOf, resolving, startServer } from "./local/servers.ts";
import { until, World, writeFiles } from "./support/index.ts";

const NAMES = ["one", "two", "three", "four", "five", "a.wild", "bad.wild"].map((name) => `${name}.test`);

/** A server for each of `NAMES`, whose address the policy lists as such. */
async function setUp(
	t,
	policy: { network?: { allowedDomains?: string[]; [key: string]: unknown }; mode?: string } = {},
) {
	const world = new World(t);
	const server = await startServer(world, ({ headers }, response) =>
		response.end(`from ${headers.host.split(":")[0]}`),
	);
	const allowedDomains = [`127.0.0.1:${server.port}`, ...(policy.network?.allowedDomains ?? [])];
	setPolicy(world, { ...policy, network: { ...policy.network, allowedDomains } });
	const curl = (name: string) => `curl -fsS http://${name}:${server.port}/`;
	return { world, ...server, curl, env: resolving(world, NAMES) };
}

describe("the built-in sandbox's network", { concurrency: 2 }, () => {
	test("curl, git and npm fetch over TLS only once the domain is allowed", async (t) => {
		const world = new World(t, { files: { "a.txt": "from git" } });
		const site = world.folder("site", { page: "from curl" });
		const tls = await certificateFor(world, ["one.test"]);
		const { port, requests } = await startServer(world, filesOf(site), tls);
		const url = `https://one.test:${port}`;
		await makeRepository(world);
		await git(world, "clone", "--quiet", "--bare", ".", join(site, "repo.git"));
		await git(world, "-C", join(site, "repo.git"), "update-server-info");
		const manifest = { name: "sample", version: "1.0.0", dist: { tarball: `${url}/sample.tgz` } };
		const packed = {
			"package/package.json": JSON.stringify(manifest),
			"package/index.js": 'console.log("from npm")',
		};
		await world.run("tar", ["-czf", join(site, "sample.tgz"), "package"], {
			cwd: world.folder("packed", packed),
		});
		writeFiles(site, { sample: JSON.stringify({ name: "sample", versions: { "1.0.0": manifest } }) });
		world.write({
			"ca.pem": tls.cert,
			"package.json": "{}",
			".npmrc": `registry=${url}\ncafile=ca.pem\naudit=false\nupdate-notifier=false\nfetch-retries=0\n`,
		});
		const commands = {
			curl: `curl -fsS --cacert ca.pem ${url}/page`,
			git: `git -c http.sslCAInfo=ca.pem clone -q ${url}/repo.git copy && cat copy/a.txt`,
			npm: "npm install sample >/dev/null && node node_modules/sample",
		};
		setPolicy(world, { network: { allowedDomains: [`127.0.0.1:${port}`] } });
		const pi = await localPi(world, { env: resolving(world, ["one.test"]) });

		pi.nextDialog().then((dialog) => dialog.answer("No"));
		for (const command of Object.values(commands)) {
			await fails(
				pi,
				command,
				/\[pi-sbx: The sandbox refused a connection to one\.test:\d+: the user said no/,
			);
		}
		assert.deepEqual([requests.length, pi.dialogs.length], [0, 1]);

		assert.match(await said(pi, "/sbx allow --session one.test"), /may reach one\.test\.$/);
		for (const [name, command] of Object.entries(commands))
			assert.equal(await succeeds(pi, command), `from ${name}`);
	});

	test("an approval lasts as long as the user says, and with no UI there is none", async (t) => {
		const { world, curl, env, port } = await setUp(t);
		const pi = await localPi(world, { env });
		const fetch = async (name: string, answer?: string) => {
			const call = pi.start("bash", { command: curl(name) });
			const dialog = await pi.nextDialog();
			assert.equal(dialog.title.split("\n")[0], `The sandbox wants to reach ${name}:${port}. Allow it?`);
			dialog.answer(answer);
			return (await call.result).text;
		};
		assert.equal(await fetch("one.test", "Allow once"), "from one.test");
		assert.match(await fetch("one.test"), /the user dismissed the question/);
		for (const [name, answer] of [
			["two.test", "Allow for this session"],
			["three.test", "Allow for this project"],
			["four.test", "Always allow"],
		]) {
			assert.equal(await fetch(name, answer), `from ${name}`);
			assert.equal(await succeeds(pi, curl(name)), `from ${name}`);
		}
		assert.match(await said(pi, "/sbx policy"), /three\.test:\d+ {2}\(approved for this project\)/);

		const reached = async (cwd: string) => {
			const command = `${NAMES.slice(0, 4).map(curl).join("; ")}; true`;
			const options = { args: [...LOCAL, "--sbx-wait", "60"], env, cwd };
			const [{ text }] = (await world.print([["bash", { command }]], options)).results;
			assert.match(text, /refused a connection to one\.test:\d+: .*no way to ask the user/);
			return text.match(/(?<=from )\w+/g);
		};
		assert.deepEqual(await reached(world.workspace), ["three", "four"]);
		assert.deepEqual(await reached(world.folder("other")), ["four"]);
	});

	test("an approval for the session outlasts a reconnection, and ends with the session", async (t) => {
		const { world, curl, env } = await setUp(t);
		const pi = await localPi(world, { env });
		await pi.command("/sbx allow --session one.test");
		await restarted(pi, () => pi.command("/sbx on"));
		assert.equal(await succeeds(pi, curl("one.test")), "from one.test");
		await restarted(pi, () => pi.newSession());
		pi.nextDialog().then((dialog) => dialog.answer("No"));
		await fails(pi, curl("one.test"), /the user said no/);
	});

	test("a question ends with the command that raised it", async (t) => {
		const { world, curl, env, requests } = await setUp(t);
		const pi = await localPi(world, { env });
		const call = pi.start("bash", { command: curl("one.test") });
		await pi.nextDialog();
		await pi.abort();
		await call.result;
		const next = pi.start("bash", { command: curl("two.test") });
		(await pi.nextDialog()).answer("Allow once");
		assert.equal((await next.result).text, "from two.test");
		assert.equal(requests.length, 1);
	});

	test("one question serves a command's requests, and names the command", async (t) => {
		const { world, curl, env, port } = await setUp(t);
		const pi = await localPi(world, { env });
		const run = async (command: string, ...answers: (string | undefined)[]) => {
			const [before, call] = [pi.dialogs.length, pi.start("bash", { command })];
			for (const answer of answers) (await pi.nextDialog()).answer(answer);
			const { text } = await call.result;
			assert.equal(pi.dialogs.length - before, answers.length);
			return text;
		};
		const many = `for n in $(seq 20); do ${curl("one.test")} & done; wait; ${curl("one.test")}`;
		assert.equal(await run(many, "Allow once"), "from one.test".repeat(21));
		assert.deepEqual(pi.dialogs[0].title.split("\n"), [
			`The sandbox wants to reach one.test:${port}. Allow it?`,
			`Command: ${many}`,
			'"Allow once" holds until this command ends.',
		]);

		// The answer ended with its command, even for a process that claims to be of it.
		const id = await run(`${curl("one.test")} >/dev/null; echo $PI_SBX_CALL`, "Allow once");
		const retried = `PI_SBX_CALL=${id.trim()} ${curl("one.test")}; ${curl("two.test")}; ${curl("two.test")}`;
		assert.doesNotMatch(await run(retried, undefined, undefined), /from \w+\.test/);

		const three = `: '\u001b[2J\n${"x".repeat(5000)}'; ${curl("two.test")} & ${curl("three.test")}; wait; ${curl("four.test")}`;
		const text = await run(three, "Allow any public domain until this command ends");
		assert.deepEqual(text.match(/(?<=from )[a-z]+/g).sort(), ["four", "three", "two"]);
		const [, named] = pi.dialogs.at(-1).title.split("\n");
		assert.match(named, /^Command: : '\\u\{1b\}\[2J\\nx{80,100} \[…\] .{80,100}four\.test:\d+\/$/);
		assert.match(await run(curl("four.test"), "No"), /the user said no/);
	});

	test("a question outlasts a client that retries, and is explained if the command ends first", async (t) => {
		const { world, curl, env, port, requests } = await setUp(t);
		const pi = await localPi(world, { env });
		const retrying = `until ${curl("one.test")} -m 0.4 2>/dev/null; do echo gave up; done`;
		const call = pi.start("bash", { command: retrying });
		await call.untilOutput(/(gave up\n){3}/);
		(await pi.nextDialog()).answer("Allow once");
		assert.match((await call.result).text, /from one\.test$/);
		assert.equal(pi.dialogs.length, 1);

		const served = requests.length;
		const { text } = await pi.call("bash", { command: curl("two.test"), timeout: 2 });
		const waited = `waited for the user to answer whether it may reach two.test:${port}.`;
		assert.ok(text.includes(`[pi-sbx: The command timed out while the sandbox ${waited}`), text);
		assert.match(
			pi.warnings.join(),
			/^`curl .*` timed out while it waited for your answer on reaching two\.test/,
		);
		(await pi.nextDialog()).answer("Allow once");
		assert.equal(await succeeds(pi, "echo next"), "next");
		assert.equal(requests.length, served);
	});

	test("a background job's question and its refusal name the command that left it", async (t) => {
		const { world, curl, env } = await setUp(t);
		const pi = await localPi(world, { env });
		const requests = [curl("one.test"), curl("one.test"), curl("two.test")].join("; ");
		await succeeds(pi, `(until [ -e go ]; do sleep 0.05; done; ${requests}; echo end) >log 2>&1 &`);
		world.write({ go: "" });
		const dialog = await pi.nextDialog();
		assert.match(dialog.title, /\nBackground job of an earlier command: \(until .*\n.*for a minute/);
		dialog.answer("Allow once");
		(await pi.nextDialog()).answer("No");
		await until(() => world.read("log").endsWith("end\n"));
		assert.match(world.read("log"), /^(from one\.test){2}curl: \(22\)/);
		assert.match(
			await succeeds(pi, "true"),
			/to two\.test.* That request came from a background job of an earlier command, `\(until /,
		);
	});

	test("an allowed name at a private address takes one question, which covers both", async (t) => {
		const world = new World(t);
		// Each request goes to this stand-in for the host's own proxy, so the address is never dialled.
		const upstream = await startServer(world, ({ url }, response) => response.end(url));
		setPolicy(world, { network: { allowedDomains: ["one.test"] } });
		const env = {
			...resolving(world, NAMES, "10.11.12.13"),
			http_proxy: `http://127.0.0.1:${upstream.port}`,
		};
		const pi = await localPi(world, { env });
		const answering = async (command: string, ...answers: string[]) => {
			const call = pi.start("bash", { command });
			for (const answer of answers) (await pi.nextDialog()).answer(answer);
			return (await call.result).text;
		};
		const twice = "curl -fsS one.test/a one.test/b; curl -fsS one.test/c";
		assert.equal(await answering(twice, "Allow once"), "http://one.test/ahttp://one.test/bhttp://one.test/c");
		assert.match(
			pi.dialogs[0].title,
			/^The sandbox wants to reach one\.test:80 at the private address 10\.11\.12\.13\./,
		);
		assert.match(await answering("curl -fsS one.test:81", "No"), /said no.*allow 10\.11\.12\.13:81/);

		// An unlisted name is not resolved, so its first question cannot show the address, nor allow it.
		assert.equal(
			await answering("curl -fsS two.test", "Allow once", "Allow for this project"),
			"http://two.test/",
		);
		assert.equal(await succeeds(await localPi(world, { env }), "curl -fsS two.test"), "http://two.test/");
		await fails(pi, "curl -fsS 10.11.12.13:82", /a private address, which must be listed as such/);
		assert.deepEqual([pi.dialogs.length, upstream.requests.length], [4, 5]);
	});

	test("a denial wins, and the host's loopback must be listed as such", async (t) => {
		const network = { allowedDomains: ["*.wild.test"], deniedDomains: ["bad.wild.test"] };
		const { world, curl, env } = await setUp(t, { network });
		const unlisted = await startServer(world, (_, response) => response.end("from the host"));
		const pi = await localPi(world, { env });
		assert.equal(await succeeds(pi, curl("a.wild.test")), "from a.wild.test");
		await fails(pi, curl("bad.wild.test"), /deniedDomains "bad\.wild\.test" \(.*sandbox\.json:\d+\)/);
		assert.match(await said(pi, "/sbx allow --always bad.wild.test"), /stays refused/);

		const toHost = (name: string) => `curl -fsS --noproxy '' http://${name}:${unlisted.port}/`;
		for (const name of ["a.wild.test", "127.0.0.1", "host.sandbox.internal"]) {
			await fails(pi, toHost(name), /127\.0\.0\.1 is a loopback address, which must be listed as such/);
		}
		assert.deepEqual([unlisted.requests, pi.dialogs], [[], []]);
		await pi.command(`/sbx allow --session 127.0.0.1:${unlisted.port}`);
		assert.equal(await succeeds(pi, toHost("host.sandbox.internal")), "from the host");
	});

	test("shadow mode lets requests pass, and reports those that enforce would refuse", async (t) => {
		const network = { allowedDomains: ["one.test"], deniedDomains: ["three.test"] };
		const { world, curl, env, port } = await setUp(t, { mode: "shadow", network });
		const pi = await localPi(world, { env });
		for (const name of ["one.test", "two.test", "two.test", "three.test"]) {
			assert.equal(await succeeds(pi, curl(name)), `from ${name}`);
		}
		assert.deepEqual(
			pi.warnings.map((warning) =>
				/reach (\S+)\. Enforce.*(not in allowedDomains|deniedDomains)/.exec(warning).slice(1),
			),
			[
				[`two.test:${port}`, "not in allowedDomains"],
				[`three.test:${port}`, "deniedDomains"],
			],
		);
		assert.match(await said(pi, "/sbx policy"), /Reported by shadow mode:\n.*three\.test.*\n.*two\.test/);
	});

	test("the host's own proxy carries what is allowed, and its login stays outside", async (t) => {
		const world = new World(t);
		const upstream = await startServer(world, ({ url, headers }, response) =>
			response.end(`${url} ${headers["proxy-authorization"]}`),
		);
		// Loopback is dialled directly. This address is not, and still leads nowhere but to the server above.
		const [address, { port }] = ["0.0.0.0", upstream];
		const network = {
			allowNetwork: true,
			allowedDomains: [`${address}:${port}`],
			deniedDomains: ["two.test"],
		};
		setPolicy(world, { network });
		const env = { ...resolving(world, NAMES, address), http_proxy: `http://me:pw@127.0.0.1:${port}` };
		const pi = await localPi(world, { env });
		assert.equal(
			await succeeds(pi, `curl -fsS one.test:${port}/a`),
			`http://one.test:${port}/a Basic ${btoa("me:pw")}`,
		);
		await fails(pi, `curl -fsS two.test:${port}/a`, /deniedDomains/);
		assert.doesNotMatch(await succeeds(pi, "env"), /me:pw/);
	});
});
