// A guest of the sbx stand-in, as the machine of an External Sandbox server.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { arch } from "../../support/host.ts";
import { GUEST_HOME } from "../../support/image.ts";
import { signal } from "../../support/processes.ts";
import { exitCodeOf, type Guest } from "../guests.ts";
import type { Child, Machine, Mount } from "./machine.ts";

/** Waits for a line before it becomes the command, so that the host can find even a brief one's id. */
const GATE = 'echo; read -r _ && exec /usr/bin/env -i -- "$@"';

export function machineOf(guest: Guest, options: Partial<Omit<Machine, "spawn">> = {}): Machine {
	const mounts = options.mounts ?? mountsOf(guest);
	return {
		architecture: arch,
		defaultCwd: mounts[0]?.guestPath ?? GUEST_HOME,
		env: JSON.parse(readFileSync(guest.hostPath("../sandbox.json"), "utf8")).env,
		...options,
		mounts,
		spawn: (argv, { cwd, env }) => spawnIn(guest, argv, cwd, env),
	};
}

/** A folder that is mounted again has a preserved path. */
function mountsOf({ mounts }: Guest): Mount[] {
	return [...Map.groupBy(mounts, ({ host }) => host)].map(([hostPath, places]) => {
		const [guestPath, ...preservedPaths] = places.map(({ guest = hostPath }) => guest);
		const mode = places[0].readOnly ? "ro" : "rw";
		const aliases = preservedPaths.length > 0 ? { preservedPaths } : {};
		return { name: basename(guestPath), hostPath, guestPath, mode, ...aliases };
	});
}

/** The stand-in gives each exec a session of its own, whose group the host can signal. */
async function spawnIn(guest: Guest, argv: string[], cwd: string, env: object): Promise<Child> {
	const mark = randomUUID();
	const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
	const client = guest.exec(["/bin/sh", "-c", GATE, mark, ...variables, ...argv], cwd);
	const { stdin, stdout, stderr } = client;
	const closed = once(client, "close").then(() => exitCodeOf(client));
	await once(stdout, "readable");
	const greeting = String(stdout.read() ?? "");
	const leader = guest.processes().find(({ command }) => command.includes(mark));
	const release = () => client.kill("SIGKILL");
	if (greeting !== "\n" || !leader) {
		release();
		throw new Error(`could not start in ${cwd}: ${greeting}`);
	}
	stdin.write("\n");
	const exited = Promise.race([closed, untilGone(leader.pid)]);
	return { stdin, stdout, stderr, exited, closed, kill: () => signal(-leader.pid), release };
}

/** The stand-in tells of an exit only when the outputs have ended. */
async function untilGone(pid: number): Promise<void> {
	while (existsSync(`/proc/${pid}`)) await sleep(20, undefined, { ref: false });
}
