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
import { World, writeFiles } from "./support/index.ts";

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
			assert.equal(dialog.title, `The sandbox wants to reach ${name}:${port}. Allow it?`);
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
				/for (\S+)\. Enforce.*(not in allowedDomains|deniedDomains)/.exec(warning).slice(1),
			),
			[
				[`two.test:${port}`, "not in allowedDomains"],
				[`three.test:${port}`, "deniedDomains"],
			],
		);
		assert.match(await said(pi, "/sbx policy"), /Waived in shadow mode:\n.*three\.test.*\n.*two\.test/);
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
