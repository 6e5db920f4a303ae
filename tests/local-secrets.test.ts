// Secrets in the built-in sandbox, between real clients and the test's own servers.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import { localPi, said, setPolicy, succeeds } from "./local/index.ts";
import { certificateFor, resolving, startServer } from "./local/servers.ts";
import { lastLog, piSbx, piSbxSays } from "./support/command-line.ts";
import { until, World, writeFiles } from "./support/index.ts";
import { certificates } from "./workflows/site.ts";

const VALUE = "ghs_Real/Value+0123456789";
const MASK = "*".repeat(VALUE.length);
const PLACEHOLDER = "pi-sbx-secret-TOKEN-placeholder";
const NAMES = ["api.test", "other.test", "a.wild.test"];
const BEARER = '-H "Authorization: Bearer $TOKEN"';

/** Repeats the request's login in each way that a path names. */
async function mirror({ url, headers }, response) {
	const login = headers.authorization ?? "";
	if (url === "/everywhere") {
		response.writeHead(200, `For ${login}`, { "x-login": login, trailer: "x-late" });
		response.addTrailers({ "x-late": login });
		response.write(`${encodeURIComponent(login)} ${btoa(login)} `);
		for (const character of login) await sleep(1, response.write(character));
		response.end();
	} else if (url === "/gzip") response.writeHead(200, { "content-encoding": "gzip" }).end(gzipSync(login));
	else if (url === "/expired") response.writeHead(401).end();
	else if (url === "/refusing") response.writeHead(413, { connection: "close" }).end("Too large");
	else if (url === "/closing") response.writeHead(200, { connection: "close" }).end(login);
	else response.end(login);
}

async function setUp(t, entry: object = {}) {
	const world = new World(t, { sbx: false });
	const { authority, ...tls } = await certificates(world, NAMES);
	const { port, requests, server } = await startServer(world, mirror, tls);
	const secret = { domains: ["api.test", "*.wild.test"], ...entry };
	setPolicy(world, { secrets: { TOKEN: secret }, network: { allowedDomains: ["127.0.0.1", "other.test"] } });
	writeFiles(world.home, { "ca.pem": authority });
	Object.assign(world.env, resolving(world, NAMES), {
		TOKEN: VALUE,
		SSL_CERT_FILE: join(world.home, "ca.pem"),
	});
	const sh = (script: string, env = {}) =>
		piSbx(world, ["run", "--sbx=local", "bash", "-c", script], { env });
	const logins = () => requests.splice(0).map(({ headers }) => headers.authorization);
	return { world, port, url: `https://api.test:${port}`, requests, server, sh, logins };
}

describe("a secret", { concurrency: 2 }, () => {
	test("works from curl, Node and Python, and is nowhere that the sandbox or the model can look", async (t) => {
		const { world, url, logins } = await setUp(t);
		// Nothing in this variable's name says that it is a secret.
		const secrets = { TOKEN: { domains: ["api.test", "*.wild.test"] }, FEED: { domains: ["feed.test"] } };
		setPolicy(world, { secrets, network: { allowedDomains: ["127.0.0.1"] } });
		writeFiles(world.home, { ".npmrc": `registry=https://feed.test/\${FEED}/\n` });
		const pi = await localPi(world, { env: { PI_SBX_LOG: "1", FEED: "Real-Value" } });
		for (const command of [
			`curl -fsS ${BEARER} ${url}`,
			`node -e 'fetch("${url}", { headers: { authorization: "Bearer " + process.env.TOKEN } }).then((r) => r.text()).then(console.log)'`,
			`python3 -c 'import os, ssl, urllib.request as r; strict = ssl.create_default_context(); strict.verify_flags |= ssl.VERIFY_X509_STRICT
print(r.urlopen(r.Request("${url}", headers={"Authorization": "Bearer " + os.environ["TOKEN"]}), context=strict).read().decode())'`,
		]) {
			assert.equal(await succeeds(pi, command), `Bearer ${MASK}`);
			assert.deepEqual(logins(), [`Bearer ${VALUE}`]);
		}
		await succeeds(
			pi,
			`curl -fsS -u "me:$TOKEN" ${url} >basic; curl -fsSi --raw ${BEARER} ${url}/everywhere >raw`,
		);
		assert.deepEqual(logins(), [`Basic ${btoa(`me:${VALUE}`)}`, `Bearer ${VALUE}`]);
		assert.match(world.read("basic"), /^Basic bWU6\*{33}.{3}$/);
		assert.match(
			world.read("raw"),
			/200 For Bearer \*+\r\nx-login: Bearer \*+\r\n.*Bearer%20\*+ QmVhcmVyI.\*+/s,
		);
		assert.equal((await succeeds(pi, `curl -fsS ${BEARER} ${url}/everywhere`)).split(" ").at(-1), MASK);

		const everything =
			"env; cat /proc/*/{environ,cmdline}; find ~ /tmp /.pi-sbx /dev/shm . -xdev -type f -size -2M ! -name found -exec cat {} +";
		await succeeds(pi, `(${everything}) >../found 2>&1; mv ../found found`);
		for (const sign of [`TOKEN=${PLACEHOLDER}`, "BEGIN CERTIFICATE", "registry=https://feed.test"])
			assert.ok(world.read("found").includes(sign), sign);
		assert.doesNotMatch(world.read("found"), /PRIVATE KEY/);
		assert.match(pi.seenByModel.systemPrompt, /placeholders.*\$TOKEN \(for api.test, \*.wild.test\)/);
		assert.match(await said(pi, "/sbx policy"), /Secrets:\n.*TOKEN for api.test/);
		assert.match(await said(pi, "/sbx log"), /used TOKEN for api.test:\d+, 6 times/);
		assert.deepEqual([pi.warnings, pi.dialogs], [[], []]);
		await pi.close();
		assert.ok(!JSON.stringify(pi.records).includes("Real"));
		const search = await world.run("grep", [
			"-rlE",
			`Real.{1,3}Value|${btoa(VALUE).slice(0, 16)}`,
			world.home,
			world.workspace,
		]);
		assert.deepEqual([search.code, search.stdout], [1, ""]);
	});

	test("goes only to its own domains, and only there is TLS ended", async (t) => {
		const { port, url, sh, logins, requests } = await setUp(t);
		const issuer = async (name: string) =>
			/issuer: CN ?= ?(.*)/.exec((await sh(`curl -fsv ${BEARER} https://${name}:${port}`)).stderr)?.[1];
		assert.deepEqual(
			[await issuer("other.test"), await issuer("A.wild.test")],
			["authority", "pi-sbx session authority"],
		);
		assert.deepEqual(logins(), [`Bearer ${PLACEHOLDER}`, `Bearer ${VALUE}`]);

		for (const option of [
			"-H 'Host: other.test'",
			"-H 'Host: api.test:1'",
			"-H 'Host: x@api.test'",
			"-H Host:",
			`--request-target https://other.test:${port}/`,
		]) {
			assert.match(
				(await sh(`curl -sS ${BEARER} ${option} ${url}`)).stdout,
				/refused.*Host is another/,
				option,
			);
		}
		assert.deepEqual(requests, []);

		await sh(`curl -sS -H "X-Both: $TOKEN,$TOKEN" -d "$TOKEN" "${url}/$TOKEN"`);
		assert.deepEqual(
			[requests[0].url, requests[0].headers["x-both"]],
			[`/${PLACEHOLDER}`, `${VALUE},${VALUE}`],
		);
		assert.equal(
			(await sh(`curl -fsS ${BEARER} ${url}/closing ${url}/ ${url}/`)).stdout,
			`Bearer ${MASK}`.repeat(3),
		);
		assert.match(
			(await sh(`curl -sS --compressed ${BEARER} ${url}/gzip`)).stdout,
			/compressed its response unasked/,
		);
		assert.equal(requests.at(-1).headers["accept-encoding"], "identity");
	});

	test("goes to no server that the host would not trust", async (t) => {
		const { world, url, sh, logins } = await setUp(t, { domains: ["api.test", "pinned.test"] });
		const refused = async (address: string, env: object) => {
			assert.match(
				(await sh(`curl -ksS ${BEARER} ${address}`, env)).stdout,
				/its server could not be verified/,
			);
		};
		await refused(url, { SSL_CERT_FILE: undefined });
		// The sandbox could have written this one.
		world.write({ "ca.pem": readFileSync(world.env.SSL_CERT_FILE) });
		await refused(url, { SSL_CERT_FILE: world.path("ca.pem") });
		Object.assign(world.env, resolving(world, [...NAMES, "pinned.test"]));
		await refused(url.replace("api.", "pinned."), {});
		assert.deepEqual(logins(), []);

		const tls = await certificateFor(world, ["pinned.test"]);
		const own = `:${(await startServer(world, mirror, tls)).port}`;
		const trust = { NODE_EXTRA_CA_CERTS: join(world.root, "certificate/cert") };
		await refused(`https://pinned.test${own}`, {});
		await refused(`https://api.test${own}`, trust);
		assert.equal((await sh(`curl -fsS ${BEARER} https://pinned.test${own}`, trust)).stdout, `Bearer ${MASK}`);
	});

	test("goes over plain HTTP only to the host's loopback", async (t) => {
		const { world, sh } = await setUp(t, { domains: ["localhost", "far.test"] });
		const { port, requests } = await startServer(world, mirror);
		const url = `http://host.sandbox.internal:${port}`;
		assert.equal(
			(await sh(`curl -fsS ${BEARER} ${url}; curl -fsSp ${BEARER} ${url}`)).stdout,
			`Bearer ${MASK}`.repeat(2),
		);
		assert.equal(requests.splice(0)[1].headers.authorization, `Bearer ${VALUE}`);
		// The same server, as the host's own proxy, stands for all that is not the loopback.
		const far = await sh(`curl -sS ${BEARER} http://far.test/`, { http_proxy: `http://127.0.0.1:${port}` });
		assert.match(far.stdout, /plain HTTP gets the secret TOKEN only on the host's loopback/);
		assert.deepEqual(requests, []);
	});

	test("is not masked where it could only be chance", async (t) => {
		const { world, url, sh } = await setUp(t);
		const secrets = { TOKEN: { domains: ["api.test"] }, WORD: { domains: ["other.test"] } };
		setPolicy(world, { secrets, network: { allowedDomains: ["127.0.0.1"] } });
		assert.equal((await sh(`curl -fsS ${BEARER} ${url}`, { WORD: "Bearer" })).stdout, `Bearer ${MASK}`);
	});

	test("lets an upload have the answer of a server that refuses it unread, as a tunnel and plain HTTP do", async (t) => {
		const { world, port, url, sh } = await setUp(t, { domains: ["api.test"] });
		const plain = await startServer(world, mirror);
		const targets = [url, `https://other.test:${port}`, `http://other.test:${plain.port}`];
		const upload = `curl -s -H Expect: -T /tmp/large -o /dev/null -w '%{http_code} '`;
		const { stdout } = await sh(
			`truncate -s 50M /tmp/large; for url in ${targets.join(" ")}; do for _ in {1..12}; do ${upload} $url/refusing; done; done`,
		);
		assert.equal(stdout, "413 ".repeat(36));
		assert.equal((await sh(`curl -fsS --http1.0 ${BEARER} ${url}`)).stdout, `Bearer ${MASK}`);
	});

	test("is masked in a WebSocket", async (t) => {
		const { server, port, sh } = await setUp(t);
		server.on("upgrade", ({ headers }, socket) => {
			const accept = createHash("sha1")
				.update(`${headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`)
				.digest("base64");
			socket.write(
				`HTTP/1.1 101 OK\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`,
			);
			const message = `${headers["x-token"]} ${headers["x-token"] === VALUE} ghs`;
			socket
				.on("error", () => {})
				.write(Buffer.concat([Buffer.from([0x81, message.length]), Buffer.from(message)]));
			t.after(() => socket.destroy());
		});
		const client = `new WebSocket("wss://api.test:${port}", { headers: { "x-token": process.env.TOKEN } }).onmessage = ({ data }) => process.exit(console.log(data))`;
		assert.equal((await sh(`node -e '${client}'`)).stdout, `${MASK} true ghs\n`);
	});

	test("comes from its command when first needed, outside the project, and again once a server rejects it", async (t) => {
		const { world, url, sh, logins } = await setUp(t, { command: "get-token" });
		const runs = join(world.root, "runs");
		writeFiles(world.bin, {
			"get-token": `#!/bin/sh\npwd >>${runs}; printf 'value-%s\\r\\n' $(wc -l <${runs})\n`,
		});
		world.write({ "bin/get-token": "#!/bin/sh\necho planted\n" });
		world.env.PATH = `${world.path("bin")}:${world.env.PATH}`;
		await sh(`curl -fsS ${url}`);
		assert.equal(existsSync(runs), false);
		const child = sh(
			`curl -s ${BEARER} ${url} ${url}/expired; until [ -e done ]; do sleep 0.5; curl -s ${BEARER} ${url}; done`,
		);
		const seen = [];
		await until(() => seen.push(...logins()) && seen.includes("Bearer value-2"));
		world.write({ done: "" });
		assert.doesNotMatch((await child).stdout, /value/);
		assert.deepEqual(seen.slice(0, 3), [undefined, "Bearer value-1", "Bearer value-1"]);
		assert.equal(readFileSync(runs, "utf8"), "/\n/\n");
	});

	test("that has no usable value is named, with the cause and without its output", async (t) => {
		const { world, url, sh, logins } = await setUp(t);
		const policy = (entry: object) =>
			setPolicy(world, {
				secrets: { TOKEN: { domains: ["api.test"], ...entry } },
				network: { allowedDomains: ["127.0.0.1"] },
			});
		assert.equal((await sh("printenv TOKEN || echo unset", { TOKEN: undefined })).stdout, "unset\n");
		assert.match(await piSbxSays(world, "log"), /secret TOKEN is left out: the host has no such variable/);
		for (const [command, why] of [
			["echo Real; echo Real >&2; exit 3", /its command failed \(exit status: 3\)/],
			["echo Real; echo more", /is not one line/],
			["true", /is empty/],
		]) {
			policy({ command });
			const { stdout } = await sh(`curl -sS ${BEARER} ${url}`);
			assert.match(stdout, why);
			assert.doesNotMatch(stdout + JSON.stringify(await lastLog(world)), /Real/);
		}
		policy({});
		const log = join(world.agentDir, "pi-sbx/audit.jsonl");
		await world.run("rm", [log]);
		mkdirSync(log);
		assert.match((await sh(`curl -sS ${BEARER} ${url}`)).stdout, /use of TOKEN could not be recorded/);
		assert.deepEqual(logins(), []);
	});

	test("cannot come from a project's file", async (t) => {
		const policy = { secrets: { TOKEN: { domains: ["api.test"] } } };
		const world = new World(t, { files: { ".pi/sandbox.json": JSON.stringify(policy) } });
		const { code, stdout } = await piSbx(world, ["run", "--sbx=local", "printenv", "TOKEN"], {
			env: { TOKEN: VALUE },
		});
		assert.deepEqual([code, stdout], [1, ""]);
		assert.match(
			await piSbxSays(world, "log"),
			/\.pi\/sandbox.json:1: secrets is left out: only the sandbox.json in Pi's/,
		);
	});
});
