// Where a Pi's commands run, and what runs for it.
import { basename } from "node:path";
import { controller, GUEST_HOME, type World } from "./index.ts";
import type { Pi } from "./pi.ts";
import type { Sandbox } from "./sandbox.ts";

export const HOST_FOOTER = "sbx: host (disabled)";

/** A stand-in sandbox's name, `host`, or `nowhere` if the command is refused. */
export async function placeOf(pi: Pi): Promise<string> {
	const { output, error } = await pi.shell(`[ "$HOME" = ${GUEST_HOME} ] && uname -n || echo host`);
	return error ? "nowhere" : output.trim();
}

export function controllerOf(world: World): number | undefined {
	return world.processes().find(({ command }) => command.includes(`${basename(controller)} serve`))?.pid;
}

export function isRunning(sandbox: Sandbox, command: string): boolean {
	return sandbox.processes().some((each) => each.command === command);
}

/** The workers in a sandbox. Their keepers are forks, with the same command line. */
export function workersIn(sandbox: Sandbox): number[] {
	const family = sandbox.processes().filter(({ command }) => /^\S*worker\S* serve$/.test(command));
	return family.filter(({ parent }) => !family.some(({ pid }) => pid === parent)).map(({ pid }) => pid);
}
