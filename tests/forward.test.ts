// `/sbx forward`, beyond what conformance.test.ts asks of every kind.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { localPi, restarted, said, succeeds } from "./local/index.ts";
import { startServer } from "./local/servers.ts";
import { World } from "./support/index.ts";
import { exchange, forward } from "./support/ports.ts";

const SERVER =
	'require("http").createServer((_, response) => response.end("dev")).listen(3000, "localhost");';
const START = "node server.js >/dev/null 2>&1 & until curl -s localhost:3000; do sleep 0.05; done";

test("a forwarded port", { concurrency: 1 }, async (t) => {
	const world = new World(t, { files: { "server.js": SERVER } });
	world.sbx.create();
	const pi = await localPi(world);
	const port = await forward(pi, 3000);
	const page = async () =>
		(await fetch(`http://127.0.0.1:${port}`, { headers: { connection: "close" } })).text();

	await t.test("listens on the host's loopback only", () => {
		const hex = port.toString(16).toUpperCase().padStart(4, "0");
		assert.match(readFileSync("/proc/net/tcp", "utf8"), new RegExp(` 0100007F:${hex} 0+:0000 0A `));
	});

	await t.test("warns once while nothing answers, and works once something does", async () => {
		for (const _ of [1, 2]) assert.equal(await exchange(port, ""), "");
		await succeeds(pi, START);
		assert.equal(await page(), "dev");
		assert.equal(pi.warnings.length, 1);
		assert.match(pi.warnings[0], /Nothing answered on port 3000 in the sandbox/);
	});

	await t.test("outlasts a reconnection", async () => {
		await restarted(pi, () => pi.command("/sbx on"));
		await succeeds(pi, START);
		assert.equal(await page(), "dev");
		assert.equal(
			await said(pi, "/sbx forward"),
			`http://127.0.0.1:${port} leads to port 3000 in the sandbox.`,
		);
	});

	await t.test("is refused with the cause", async () => {
		const taken = await startServer(world, () => {});
		for (const [argument, why] of [
			[`${taken.port}`, /cannot be opened: Address .*in use.*takes any free one/s],
			["65536", /is not a port from 1 to 65535/],
			["http", /is not a port/],
			["stop 4000", /is not forwarded/],
		] as const) {
			assert.match(await said(pi, `/sbx forward ${argument}`), why);
		}
	});

	await t.test("never leads to another sandbox", async () => {
		await pi.command("/sbx box");
		await pi.untilNotice(/forwarded ports were closed/, "warning");
		assert.match(await said(pi, "/sbx forward"), /^No port is forwarded/);
		await assert.rejects(exchange(port, ""), /ECONNREFUSED/);
	});

	await t.test("is closed with the sandbox", async () => {
		const opened = await forward(await pi.ready(), 3000);
		await pi.command("/sbx off");
		await pi.untilNotice(/closed, because sandboxing is off/, "warning");
		await assert.rejects(exchange(opened, ""), /ECONNREFUSED/);
	});
});
