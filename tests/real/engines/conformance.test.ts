// The promises of every kind of sandbox, on real engines.
import { test } from "node:test";
import { checkConformance } from "../../kinds/conformance.ts";
import { ODD_NAME } from "../../kinds/index.ts";
import { World } from "../../support/index.ts";
import { ENGINES, useEngine } from "./containers.ts";
import { useCluster } from "./pods.ts";

const cwd = `/workspaces/${ODD_NAME}`;

for (const [name, engine] of Object.entries(ENGINES)) {
	test(name, (t) =>
		checkConformance(t, new World(t), engine.client, (world, image) =>
			useEngine(world, engine).start({ ...image, cwd }),
		),
	);
}

for (const [transport, isWebSocket] of Object.entries({ WebSocket: "true", SPDY: "false" })) {
	test(`k8s over ${transport}`, (t) =>
		checkConformance(t, new World(t), "k8s", (world, image) => {
			world.env.KUBECTL_REMOTE_COMMAND_WEBSOCKETS = isWebSocket;
			return useCluster(world).start({ ...image, cwd, folder: world.folder("far") });
		}));
}
