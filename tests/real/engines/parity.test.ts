// The same calls to Pi's own tools and to ours, on real engines.
import { test } from "node:test";
import { home } from "../../parity/search-cases.ts";
import { checkTable } from "../../parity/table.ts";
import { openTwins } from "../../parity/twins.ts";
import { World } from "../../support/index.ts";
import { ENGINES, useEngine } from "./containers.ts";
import { useCluster } from "./pods.ts";

for (const [name, engine] of Object.entries(ENGINES)) {
	test(`${name} gives Pi's results`, async (t) => {
		const create = async (world: World, image) => (await useEngine(world, engine).start(image)).name;
		await checkTable(t, await openTwins(new World(t), home, create));
	});
}

// The pod has the workspace by a `hostPath`, of which pi-sbx knows nothing.
test("k8s gives Pi's results", async (t) => {
	const create = async (world: World, image) => (await useCluster(world).start(image)).name;
	await checkTable(t, await openTwins(new World(t), home, create));
});
