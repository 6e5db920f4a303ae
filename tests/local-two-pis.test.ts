// Two Pis in one project, each in a built-in sandbox of its own.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { describe, test } from "node:test";
import { fails, localPi, makeRepository, setPolicy, staysInside, succeeds } from "./local/index.ts";
import { startServer } from "./local/servers.ts";
import { until, World } from "./support/index.ts";

describe("of two Pis in the built-in sandbox", { concurrency: 2 }, () => {
	// The first one makes the empty .pi that both mount, and removes it when it quits.
	for (const quitter of ["first", "second"]) {
		test(`the other keeps its command, its network and its protections when the ${quitter} quits`, async (t) => {
			const world = new World(t, { files: { "a.txt": "one\n" } });
			await makeRepository(world);
			const { port } = await startServer(world, (_, response) => response.end("reached"));
			setPolicy(world, { network: { allowedDomains: [`127.0.0.1:${port}`] } });
			const pis = [await localPi(world), await localPi(world)];
			const [leaving, staying] = quitter === "first" ? pis : pis.toReversed();
			const controllers = () => world.processes().filter(({ parent }) => parent === leaving.process.pid);
			const [controller] = controllers();

			const running = staying.start("bash", {
				command: "touch /tmp/kept; echo started; until [ -e go ]; do sleep 0.05; done; echo finished",
			});
			await running.untilOutput(/started/);
			await leaving.close();
			await until(
				() => !world.processes().some(({ pid }) => pid === controller.pid),
				"its controller to end",
			);
			world.write({ go: "" });
			assert.equal((await running.result).text, "started\nfinished\n");

			await fails(staying, "mkdir -p .pi/extensions", /Read-only/);
			await staysInside(staying, world.path(".git/config"));
			assert.equal((await staying.call("write", { path: ".pi/settings.json", content: "{}" })).isError, true);
			const command = `test -e /tmp/kept && curl -fsS http://host.sandbox.internal:${port}/`;
			assert.equal(await succeeds(staying, command), "reached");
			assert.deepEqual(staying.warnings, []);

			await staying.close();
			await until(() => world.processes().length === 0, "all to end");
			assert.deepEqual(readdirSync(world.workspace).sort(), [".git", "a.txt", "go"]);
		});
	}
});
