// A guest with a real limit on processes, for which the tests need no cgroup. It isolates no files.
import { spawn } from "node:child_process";
import { chmodSync, copyFileSync, mkdtempSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { removeTree } from "../support/files.ts";
import { signal, succeed, type World, which } from "../support/index.ts";
import { allProcesses } from "../support/processes.ts";

/** Root is exempt from the limit. */
const USER = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : {};

/** `shell` is the program that plays its `sh`. */
export function createLimitedGuest(world: World, shell: string, limit: number) {
	// Outside the world, which that user cannot enter.
	const home = realpathSync(mkdtempSync(join(tmpdir(), "pi-sbx-limited-")));
	chmodSync(home, 0o777);
	copyFileSync(which(shell), join(home, "sh"));
	world.onClose(() => removeTree(home));
	const options = { ...USER, cwd: home, env: { PATH: "/usr/bin:/bin", HOME: home } };

	const exec = ([, ...args]: string[]) => {
		// In a user namespace the limit counts only the processes that are in it.
		const command = ["--map-current-user", "prlimit", `--nproc=${limit}:`, join(home, "sh"), ...args];
		const child = spawn("unshare", command, { ...options, detached: true });
		child.stdin.on("error", () => {});
		// With its subshells, which may still be trying to fork.
		world.onClose(() => signal(-child.pid));
		return child;
	};
	const processes = () => allProcesses().filter(({ command }) => command.startsWith(home));
	const setLimit = async (limit: number) => {
		for (const { pid } of processes())
			await succeed("prlimit", [`--pid=${pid}`, `--nproc=${limit}:`], options);
	};
	return { mounts: [], exec, home, processes, setLimit };
}
