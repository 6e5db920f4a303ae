// The `pi-sbx` command, as a user's shell has it.
import assert from "node:assert/strict";
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { basename, join } from "node:path";
import { controller } from "./host.ts";
import type { Finished, RunOptions } from "./run.ts";
import type { World } from "./world.ts";

function program(world: World, env: NodeJS.ProcessEnv = {}): string {
	return join(env.PI_SBX_BIN_DIR ?? world.env.PI_SBX_BIN_DIR, basename(controller));
}

/** In a session of its own, so that it never asks on the terminal of whoever runs the tests. */
export function piSbx(world: World, args: string[], options: RunOptions = {}): Promise<Finished> {
	return world.run(program(world, options.env), args, { detached: true, ...options });
}

/** The stdout of a command that has to succeed. */
export async function piSbxSays(world: World, ...args: string[]): Promise<string> {
	const { code, stdout, stderr } = await piSbx(world, args);
	assert.equal(code, 0, `${args.join(" ")}\n${stdout}${stderr}`);
	return stdout;
}

export function startPiSbx(world: World, args: string[]): ChildProcessWithoutNullStreams {
	const child = spawn(program(world), args, { cwd: world.workspace, env: world.env, detached: true });
	child.stdin.on("error", () => {});
	world.onClose(() => child.kill("SIGKILL"));
	return child;
}

export async function lastLog(world: World) {
	return JSON.parse(await piSbxSays(world, "log", "--json"));
}
