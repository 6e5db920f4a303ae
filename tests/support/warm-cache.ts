// Starts Pi once, and keeps the TypeScript that it transpiled for each `World` to start from.
// That spares each test about two seconds of processor time. Pi checks an entry against its source.
import { cpSync } from "node:fs";
import { TRANSPILE_CACHE, World } from "./world.ts";

const world = new World(undefined, { sbx: false });
try {
	// With a role, it loads the agents' code too.
	await (await world.startPi({ args: ["--sbx-agent", "build"] })).close();
	cpSync(world.transpileCache, TRANSPILE_CACHE, { recursive: true });
} finally {
	await world.close();
}
