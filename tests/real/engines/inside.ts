// What the tests do inside a real container, whichever client leads there.
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { signal, type World } from "../../support/index.ts";
import { allProcesses, type Process } from "../../support/processes.ts";

export const IMAGE = "localhost/debian:13";

/** Text that starts with `#!` is executable. */
export type TextFiles = Record<string, string>;

export interface Image {
	files?: TextFiles;
	env?: Record<string, string>;
}

if (!existsSync("/opt/image.tar")) throw new Error("These tests run only under scripts/test-engines.");

const WRITE = 'mkdir -p "$(dirname "$1")" && cat >"$1" && chmod "$2" "$1"';

/** `exec` is the command line that runs its further arguments in a container that has just started. */
export function enter(world: World, [client, ...exec]: string[], { files = {} }: Image) {
	const write = (files: TextFiles) => {
		for (const [path, input] of Object.entries(files)) {
			const mode = input.startsWith("#!") ? "755" : "644";
			execFileSync(client, [...exec, "sh", "-c", WRITE, "sh", path, mode], { input, env: world.env });
		}
	};
	write(files);
	// Not before: the container's init may not have started its command yet.
	const itsOwn = processesIn(world).map(({ pid }) => pid);
	return {
		guest: { write },
		processes: () => processesIn(world).filter(({ pid }) => !itsOwn.includes(pid)),
		cut() {
			const clients = world.processes().filter(({ command }) => / exec .* sh -s$/.test(command));
			for (const { pid } of clients) signal(pid);
		},
	};
}

/** Those that have a folder of the world mounted. Unlike its namespaces, any user may read a process's mounts. */
function processesIn(world: World): Process[] {
	return allProcesses().filter(({ pid }) => {
		try {
			return readFileSync(`/proc/${pid}/mountinfo`, "utf8").includes(`/${basename(world.root)}/`);
		} catch {
			return false;
		}
	});
}

/** A name that no other world's container has. */
export function nameIn(world: World, name = "dev"): string {
	return `${name}-${basename(world.root).toLowerCase()}`;
}
