// A world with other extensions' subagents: the real pi-subagents, and Pi's own example.
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { setPolicy } from "../local/index.ts";
import { installed } from "../support/host.ts";
import { type Call, root, until, World, writeFiles } from "../support/index.ts";
import { bash, childScript } from "./index.ts";

export const piSubagents = () =>
	installed("pi-subagents-0.88.1/node_modules/pi-subagents/package.json").replace(/\/package.json$/, "");
export const PI_EXAMPLE = join(
	root,
	"node_modules/@earendil-works/pi-coding-agent/examples/extensions/subagent/index.ts",
);

/** Each Pi in it has the scripted model, and with `isInstalled` pi-sbx too. */
export function delegatingWorld(
	test: { after(cleanup: () => unknown): void },
	{ isInstalled = false } = {},
): World {
	const world = new World(test, { files: { ".env": "DENIED", "sub/a": "" } });
	const extensions = [join(dirname(import.meta.dirname), "support/model.ts"), ...(isInstalled ? [root] : [])];
	writeFiles(world.agentDir, {
		"settings.json": JSON.stringify({ extensions, defaultProvider: "scripted", defaultModel: "model" }),
		"agents/probe.md": "---\nname: probe\ndescription: Looks around\ntools: bash, read\n---\nLook around.\n",
	});
	writeFiles(world.home, { ".ssh/id": "HOST KEY" });
	setPolicy(world, { filesystem: { denyRead: [world.path(".env")] } });
	world.env.HOST_SECRET = "HOST VARIABLE";
	return world;
}

/** A call whose subagent writes to the file `name` all that it can see of the host, and where it is. */
export function probe(world: World, name: string, more: object = {}): Call {
	const look = `cat ~/.ssh/id ${world.home}/.ssh/id ${world.path(".env")} /tmp/mark; echo $HOST_SECRET; pwd`;
	return [
		"subagent",
		{
			agent: "probe",
			task: childScript([bash(`{ ${look}; } >${name}.part 2>/dev/null; mv ${name}.part ${name}`)]),
			...more,
		},
	];
}

export async function report(world: World, name: string): Promise<string> {
	await until(() => existsSync(world.path(name)), `the report ${name}`);
	return world.read(name).trim();
}
