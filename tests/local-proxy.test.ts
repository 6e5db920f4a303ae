// The built-in sandbox's proxy as a carrier of HTTP, and under load.
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readFileSync, rmSync } from "node:fs";
import http from "node:http";
import net, { type AddressInfo, type Socket } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { localPi, setPolicy, succeeds } from "./local/index.ts";
import { root, until, World, writeFiles } from "./support/index.ts";

async function listen(world: World, server: net.Server) {
	const sockets = new Set<Socket>();
	server.on("connection", (socket) => sockets.add(socket.on("error", () => {})));
	await once(server.listen(0, "127.0.0.1"), "listening");
	world.onClose(() => {
		server.close();
		for (const socket of sockets) socket.destroy();
	});
	return { target: `127.0.0.1:${(server.address() as AddressInfo).port}`, sockets };
}

/** It answers with the client's port, which tells one connection from another. */
function webServer(): http.Server {
	const server = http.createServer({ maxHeaderSize: 1 << 20 }, ({ url, headers, socket }, response) => {
		if (url === "/drop") return socket.destroy();
		if (url === "/close") response.setHeader("Connection", "close");
		for (const [name, value] of Object.entries(headers))
			if (name.startsWith("x-")) response.setHeader(name, value);
		// Longer than the proxy takes to notice a client that has left.
		setTimeout(() => response.end(`${socket.remotePort}\n`), url === "/slow" ? 1000 : 0);
	});
	return server.on("upgrade", ({ headers }, socket) => {
		socket.write(`HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: ${headers.upgrade}\r\n\r\n`);
		socket.pipe(socket);
	});
}

test("the proxy carries what a direct connection would", async (t) => {
	const world = new World(t, {
		files: { "client.py": readFileSync(join(root, "tests/local/client.py"), "utf8") },
	});
	const [web, other] = [await listen(world, webServer()), await listen(world, webServer())];
	const silent = await listen(world, net.createServer({ allowHalfOpen: true }));
	let received = 0;
	const slowReader = await listen(
		world,
		net.createServer((socket) =>
			setTimeout(() => {
				socket.on("data", (bytes) => {
					received += bytes.length;
				});
			}, 2000),
		),
	);
	const lastWord = await listen(
		world,
		net.createServer({ allowHalfOpen: true }, (socket) =>
			socket.resume().on("end", () => setTimeout(() => socket.end("the last word"), 1000)),
		),
	);
	const cutting = await listen(
		world,
		net.createServer((socket) =>
			socket.once("data", async (request) => {
				const [, path] = String(request).split(" ");
				const head =
					path === "/chunked" ? "1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n9" : "1.0 200 OK\r\n";
				socket.write(`HTTP/${head}\r\npart`);
				await until(() => existsSync(world.path("part")));
				rmSync(world.path("part"));
				if (path === "/reset") socket.resetAndDestroy();
				else socket.end();
			}),
		),
	);
	const allowedDomains = [cutting, web, silent, slowReader, lastWord].map(({ target }) => target);
	setPolicy(world, { network: { allowedDomains } });
	const pi = await localPi(world);
	const client = (...words: unknown[]) => succeeds(pi, `python3 client.py ${words.join(" ")}`);
	const curl = (...urls: string[]) => `curl -sS --noproxy '' ${urls.join(" ")}`;

	await t.test("requests share a connection to their server, until that closes it", async () => {
		const urls = ["a", "b", "close", "c"].map((path) => `${web.target}/${path}`);
		const [a, b, close, c] = (await succeeds(pi, curl(...urls))).split("\n");
		assert.deepEqual([b, close, c === a], [a, a, false]);
		assert.match(c, /^\d+$/);
		assert.equal(await client("requests", `${web.target}/a`, `${web.target}/drop`), "200\nclosed");
	});

	await t.test("each request on a connection is held to the rules", async () => {
		const first = await client("requests", `${web.target}/a`, `${other.target}/a`, `${web.target}/a`);
		assert.match(first, /^200\n403\n200\n/);
		assert.equal(other.sockets.size, 0);

		writeFiles(world.agentDir, { "pi-sbx/approvals.jsonl": `{"allow":{"domain":"${other.target}"}}\n` });
		const call = pi.start("bash", {
			command: `python3 client.py requests ${other.target}/a go ${other.target}/a`,
		});
		await call.untilOutput(/200/);
		writeFiles(world.agentDir, { "pi-sbx/approvals.jsonl": "" });
		world.write({ go: "" });
		assert.match((await call.result).text, /^200\n403\n/);
	});

	await t.test("an upgrade, and a half-close of a request and of a tunnel", async () => {
		assert.equal(await client("upgrade", web.target), "101 echo hello");
		assert.match(await client("half-close", `${web.target}/slow`), /^HTTP\/1\.1 200 OK/);
		assert.equal(await client("half-close-tunnel", lastWord.target), "the last word");
	});

	await t.test("a body with no length fails if it is cut", async () => {
		const status = (options: string, path: string) =>
			succeeds(pi, `${curl(`${cutting.target}/${path}`)} -N -o part ${options} 2>/dev/null; echo $?`);
		assert.deepEqual(
			[
				await status("", "whole"),
				await status("", "reset"),
				await status("", "chunked"),
				await status("-0", "chunked"),
			],
			["0", "56", "18", "56"],
		);
	});

	await t.test("many headers pass both ways, and the limit on them is named", async () => {
		assert.equal(await client("headers", web.target, 500), "200 500");
		assert.match(await client("headers", web.target, 1001), /^403 0\n+\[pi-sbx: .*over the limit of 1000/);
	});

	await t.test("what a client sent before it left is delivered", async () => {
		const sent = Number(await client("send-and-leave", slowReader.target));
		await until(
			() => received === sent,
			() => `${sent} bytes, not ${received}`,
		);
	});

	await t.test("a wait for a slot is told to the user and to the command that waited", async () => {
		const holder = `python3 client.py hold ${silent.target} 256 release`;
		const waiter = `until [ -e held ]; do sleep 0.05; done; ${curl(`${web.target}/a`)}`;
		const turn = pi.startSteps([holder, waiter].map((command) => ["bash", { command }]));
		await pi.untilNotice(/256 network connections open, which is the limit/, "warning");
		world.write({ release: "" });
		const [, waited] = await turn.results;
		assert.match(waited.text, /^\d+\n+\[pi-sbx: A connection had to wait: the sandbox had 256 open/);
	});

	await t.test("the slots of clients that gave up come back", async () => {
		for (const method of ["GET", "CONNECT"]) {
			const before = silent.sockets.size;
			await client("give-up", method, silent.target, 300);
			assert.match(await succeeds(pi, curl(`${web.target}/a`)), /^\d+/);
			assert.ok(silent.sockets.size > before);
		}
	});
});
