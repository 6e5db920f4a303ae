// The far side of the other kinds: sandboxes of the sbx stand-in that no `sbx ls` of the product shows.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { once } from "node:events";
import type { Server, Socket } from "node:net";
import { constants } from "node:os";
import { built, standIn } from "../support/host.ts";
import type { World } from "../support/index.ts";
import type { Sandbox, SandboxOptions } from "../support/sandbox.ts";
import { Sbx } from "../support/sbx.ts";

export interface Guest extends Sandbox {
	exec(command: string[], workdir?: string): ChildProcessWithoutNullStreams;
}

let count = 0;

/** It mounts nothing unless it is told to. */
export function createGuest(world: World, options: SandboxOptions = {}): Guest {
	const machine = new Sbx(world.folder(`guest-${++count}`), world.bin, world.workspace);
	world.onClose(() => machine.stopAll());
	const sandbox = machine.create({ mounts: [], ...options });
	const exec = (command: string[], workdir = "/") => {
		const env = { SBX_STAND_IN_DIR: machine.folder };
		const args = ["exec", "-i", "-w", workdir, sandbox.name, ...command];
		const child = spawn(built(standIn), args, { argv0: "harness", env });
		child.stdin.on("error", () => {});
		world.onClose(() => child.kill("SIGKILL"));
		return child;
	};
	return Object.assign(sandbox, { exec });
}

/** As an engine reports the end of an exec. */
export function exitCodeOf({ exitCode, signalCode }: ChildProcessWithoutNullStreams): number {
	return exitCode ?? 128 + constants.signals[signalCode];
}

/** Listens on a path, or else on a free port of loopback, until the world ends. */
export async function serve(world: World, server: Server, path?: string) {
	const sockets = new Set<Socket>();
	server.on("connection", (socket) => {
		sockets.add(socket.on("error", () => {}).on("close", () => sockets.delete(socket)));
	});
	const cut = () => {
		for (const socket of sockets) socket.destroy();
	};
	world.onClose(() => {
		server.close();
		cut();
	});
	await once(server.listen(path ? { path } : { host: "127.0.0.1", port: 0 }), "listening");
	return { port: server.address().port as number, cut };
}
