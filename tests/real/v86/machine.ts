// A 32-bit Linux in the v86 emulator, as the machine of an External Sandbox server. It has BusyBox and bash,
// no network, and one of the host's folders over 9p. It needs no root. scripts/lib/v86.sh builds its parts.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { realpathSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import type { Machine } from "../../kinds/external/machine.ts";
import { hostPath, installed, toolsDir } from "../../support/host.ts";
import { AS_CHILD, AS_GUEST_USER, programIn } from "../debian.ts";
import { Link } from "./link.ts";

const PROJECT = "/mnt/project";
const PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MOUNT = `mkdir -p "$1" "$2"
mount -t 9p -o "trans=virtio,version=9p2000.L,cache=none,noxattr,msize=65536,access=user,aname=$2" host9p "$1"
mount --bind "$1" "$2"`;
const BOOT_MS = 300_000;

export interface V86Machine extends Machine {
	/** Runs a script as root, and gives its output. It has to succeed. */
	sh(script: string, ...args: string[]): Promise<string>;
	stop(): Promise<void>;
}

/** The guest has the folder at /mnt/project, and at its own path, which must have no comma. */
export async function bootV86(folder: string): Promise<V86Machine> {
	const shared = realpathSync(folder);
	const env = { PATH: hostPath, PI_SBX_TOOLS_DIR: toolsDir };
	const [wrapper, ...options] = AS_CHILD;
	const files = spawn(wrapper, [...options, ...fileServer(shared)], { env });
	const program = [process.execPath, join(import.meta.dirname, "emulator.ts")];
	const stdio = ["pipe", "pipe", "pipe", files.stdin];
	const emulator = spawn(wrapper, [...options, ...program], { env, stdio });
	const log = Promise.all([text(files.stderr), text(emulator.stderr)]);
	const link = new Link(emulator.stdin, emulator.stdout);

	async function sh(script: string, ...args: string[]): Promise<string> {
		const child = await link.spawn(0, ["/bin/sh", "-ec", script, "sh", ...args], { cwd: "/", env: { PATH } });
		child.stdin.end();
		const [output, errors, code] = await Promise.all([text(child.stdout), text(child.stderr), child.closed]);
		child.release();
		if (code !== 0) throw new Error(`${script}\nended with ${code}: ${errors}`);
		return output;
	}

	async function stop(): Promise<void> {
		for (const child of [emulator, files]) await end(child);
	}

	const deadline = setTimeout(stop, BOOT_MS);
	try {
		await link.ready;
		await sh(MOUNT, PROJECT, shared);
	} catch (cause) {
		await stop();
		throw new Error(`v86 did not boot: ${(await log).join("\n").slice(-4000)}`, { cause });
	} finally {
		clearTimeout(deadline);
	}
	return {
		backend: "v86",
		architecture: "i686",
		defaultCwd: PROJECT,
		mounts: [{ name: "project", hostPath: shared, guestPath: PROJECT, mode: "rw", preservedPaths: [shared] }],
		env: { HOME: "/home/agent", PATH, SHELL: "/bin/bash", USER: "agent" },
		spawn: (argv, options) => link.spawn(1000, argv, options),
		sh,
		stop,
	};
}

function fileServer(folder: string): string[] {
	return [
		...AS_GUEST_USER,
		...programIn(installed("v86-host"), "usr/sbin/diod").flat(),
		...["--foreground", "--rfdno=0", "--wfdno=0", "--no-auth", "--no-userdb", "--logdest=stderr"],
		...["--config-file=/dev/null", `--export=${folder}`],
	];
}

async function end(child: ChildProcess): Promise<void> {
	if (child.kill("SIGKILL")) await once(child, "exit");
}
