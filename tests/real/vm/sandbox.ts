// A sandbox in the virtual machine. The mount, the kernel and the programs are real; `sbx` is a script.
import { relative } from "node:path";
import { shellWord } from "../../support/clients.ts";
import { type Files, GUEST_HOME, World, writeFiles } from "../../support/index.ts";
import type { Process } from "../../support/processes.ts";
import type { SandboxOptions } from "../../support/sandbox.ts";
import type { Cache, Machine } from "./machine.ts";

const AS_AGENT = "setpriv --reuid 1000 --regid 1000 --clear-groups";

/** A world that lies in one of the machine's shares. */
export function worldIn(
	test: { after(cleanup: () => unknown): void },
	machine: Machine,
	cache: Cache,
): World {
	return new World(test, { sbx: false, parent: machine.share(cache) });
}

/** Mounts the world's workspace at its own path, as sbx does. There is room for one sandbox at a time. */
export function createSandbox(
	machine: Machine,
	cache: Cache,
	world: World,
	options: Pick<SandboxOptions, "files" | "env"> & { readOnly?: boolean } = {},
) {
	const name = "box";
	const workspace = shellWord(world.workspace);
	const source = shellWord(`/shares/${cache}/${relative(machine.share(cache), world.workspace)}`);
	const written = new Set([GUEST_HOME]);
	const write = (files: Files) => {
		for (const [path, content] of Object.entries(files)) {
			written.add(path);
			const mode = String(content).startsWith("#!") ? 755 : 644;
			machine.sh(`install -D -m ${mode} /dev/stdin ${shellWord(path)}`, content);
		}
	};
	write(options.files ?? {});
	machine.sh(
		`mkdir -p ${workspace} ${GUEST_HOME}; chown -R 1000:1000 ${GUEST_HOME}
		busybox mount -o bind ${source} ${workspace}
		${options.readOnly ? `busybox mount -o remount,bind,ro ${workspace}` : ""}`,
	);
	// The worker's copy in /tmp stays, since sending it is slow in emulation.
	world.onClose(() =>
		machine.sh(
			`pkill -KILL -u 1000 || :; busybox umount -l ${workspace}; rm -rf ${[...written].map(shellWord).join(" ")}`,
		),
	);

	const env = { HOME: GUEST_HOME, PATH: "/usr/local/bin:/usr/bin", XDG_CACHE_HOME: "/tmp", ...options.env };
	const variables = Object.entries(env).map((pair) => shellWord(pair.join("=")));
	const enter = `umask ${process.umask().toString(8)}; exec ${AS_AGENT} env -i -C ${workspace} ${variables.join(" ")}`;
	const row = { name, status: "running", workspaces: [world.workspace + (options.readOnly ? ":ro" : "")] };
	writeFiles(world.bin, {
		sbx: `#!/usr/bin/env bash
			case $1 in
			version) echo "sbx version: v0.53.0" ;;
			ls) echo ${shellWord(JSON.stringify([row]))} ;;
			exec) shift 3; exec ${machine.ssh.map(shellWord).join(" ")} ${shellWord(enter)} "$(printf '%q ' "$@")" ;;
			*) exit 1 ;;
			esac\n`,
	});

	/** The sandbox user's processes, with the guest's ids. */
	const processes = (): Process[] =>
		[...machine.sh("ps -ww -u 1000 -o pid=,ppid=,state=,args= || :").matchAll(/(\d+) +(\d+) (\w) (.*)/g)].map(
			([, pid, parent, state, command]) => ({
				pid: Number(pid),
				parent: Number(parent),
				command,
				zombie: state === "Z",
			}),
		);
	return { name, write, processes };
}
