// What most tests import. `session.ts` is apart, because it loads all of Pi.
import type { Files } from "./files.ts";
import type { SandboxOptions } from "./sandbox.ts";
import type { Switches } from "./sbx.ts";
import { type PiOptions, World } from "./world.ts";

export { type Call, script, type ToolResult } from "./calls.ts";
export { type Files, readJsonLines, writeFiles } from "./files.ts";
export { arch, binDir, controller, root, which, worker } from "./host.ts";
export { GUEST_HOME } from "./image.ts";
export { signal } from "./processes.ts";
export { run, succeed } from "./run.ts";
export { FAST_HEARTBEAT, until } from "./wait.ts";
export { piCommand, World } from "./world.ts";

export interface Setup {
	files?: Files;
	sandbox?: SandboxOptions;
	switches?: Switches;
	pi?: PiOptions;
}

/** A world with one sandbox, and a Pi that has started to look for it. */
export async function startingPi(test: { after(cleanup: () => unknown): void }, setup: Setup = {}) {
	const world = new World(test, { files: setup.files });
	const sandbox = world.sbx.create(setup.sandbox);
	world.sbx.set(setup.switches ?? {});
	return { world, sbx: world.sbx, sandbox, pi: await world.startPi(setup.pi) };
}

/** The same, once the sandbox is ready. */
export async function sandboxedPi(test: { after(cleanup: () => unknown): void }, setup: Setup = {}) {
	const started = await startingPi(test, setup);
	await started.pi.ready(started.sandbox.name);
	return started;
}
