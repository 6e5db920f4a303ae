/** Fingerprints of all that Pi would load from a project's `.pi/`. */

import type { BigIntStats, Dirent } from "node:fs";
import { lstat, readdir, realpath, stat } from "node:fs/promises";
import { basename, join } from "node:path";

export const CONFIG_FOLDER = ".pi";
/** The names in `.pi` that Pi loads, with all that is in them. */
const RESOURCES = [
	...["settings.json", "mcp.json", "SYSTEM.md", "APPEND_SYSTEM.md"],
	...["extensions", "skills", "prompts", "themes", "npm", "git"],
];
/** Other files that an extension can import or an MCP server can run. Notes and sessions are left alone. */
const CODE = /\.([cm]?[jt]sx?|node|wasm|py|(ba|z)?sh|rb|pl|php|lua|jar)$|^package\.json$/i;
/** A name with no file extension. It counts as a program if it is executable. */
const NO_EXTENSION = /^[^.]+$/;
/** The limit for each name in `.pi`. A name with more entries counts as changed. */
const MAX_ENTRIES = 200_000;

export interface Entry {
	stamp: string;
	/** Its path, with the symlinks above it resolved. */
	real: string;
	/** The outermost symlink on the way to it. Nothing is ever moved from behind one. */
	symlink?: string;
}

/**
 * Entries by their path relative to the project. With a final slash, the path of a symlink stands for
 * its target.
 */
export type Snapshot = Map<string, Entry>;

interface WalkEntry {
	path: string;
	real: string;
	symlink?: string;
	/** Whether it is one of the resources, or in one. */
	isResource: boolean;
	/** How many more entries may be read under its name in `.pi`. */
	budget: { entries: number };
}

/** Fingerprints `.pi`. What cannot be checked gets the stamp `unknown`, so that it counts as changed. */
export async function takeSnapshot(project: string, unknown: string): Promise<Snapshot> {
	const snapshot: Snapshot = new Map();
	const record = ({ path, real, symlink }: WalkEntry, stamp: string): void =>
		void snapshot.set(path, { stamp, real, symlink });

	const visit = async (here: WalkEntry, symlinksAbove: string[]): Promise<void> => {
		const own = await lstat(here.real, { bigint: true }).catch(absent);
		if (!own) return;
		if (own.isFile() && !here.isResource && NO_EXTENSION.test(basename(here.path)) && !(own.mode & 0o111n))
			return;
		const isSymlink = own.isSymbolicLink();
		if (!own.isDirectory()) record(here, stampOf(own));
		else if (here.isResource) record(here, "folder");
		const real = isSymlink ? await realpath(here.real).catch(absent) : here.real;
		const found = isSymlink && real ? await stat(real, { bigint: true }).catch(absent) : own;
		if (!real || !found || (isSymlink && symlinksAbove.includes(real))) return;
		const symlink = here.symlink ?? (isSymlink ? here.path : undefined);
		if (isSymlink)
			record(
				{ ...here, path: `${here.path}/`, real, symlink },
				found.isDirectory() ? "folder" : stampOf(found),
			);
		if (!found.isDirectory()) return;

		// A folder that cannot be listed can still be loaded from by name.
		const listed = await readdir(real, { withFileTypes: true }).catch(absent);
		here.budget.entries -= listed?.length ?? 0;
		if (!listed) return record(here, unknown);
		if (here.budget.entries < 0) return;
		const isTop = here.path === CONFIG_FOLDER;
		const above = isSymlink ? [...symlinksAbove, real] : symlinksAbove;
		const visitChild = async (name: string): Promise<void> => {
			const isResource = here.isResource || (isTop && RESOURCES.includes(name));
			const budget = isTop ? { entries: MAX_ENTRIES } : here.budget;
			const child = { path: join(here.path, name), real: join(real, name), symlink, isResource, budget };
			await visit(child, above);
			if (!isTop || budget.entries >= 0) return;
			// Which entries were reached is chance, so the name stands for all of them.
			for (const path of snapshot.keys()) if (path.startsWith(`${child.path}/`)) snapshot.delete(path);
			record(child, unknown);
		};
		await Promise.all((isTop ? namesInTop(listed) : namesIn(listed, here.isResource)).map(visitChild));
	};

	const budget = { entries: Number.POSITIVE_INFINITY };
	await visit({ path: CONFIG_FOLDER, real: join(project, CONFIG_FOLDER), isResource: false, budget }, []);
	return snapshot;
}

/** Lists the names to check in `.pi`. Resources are tried by name, since the file system may ignore case. */
function namesInTop(listed: Dirent[]): string[] {
	return [...new Set([...RESOURCES, ...namesIn(listed, false)])];
}

function namesIn(listed: Dirent[], isResource: boolean): string[] {
	const counts = (entry: Dirent): boolean =>
		isResource || !entry.isFile() || CODE.test(entry.name) || NO_EXTENSION.test(entry.name);
	return listed.filter(counts).map(({ name }) => name);
}

/** Returns a file's fingerprint. It uses the change time, which no process can set. */
function stampOf(file: BigIntStats): string {
	return `${file.ino} ${file.size} ${file.ctimeNs}`;
}

function absent(): undefined {
	return undefined;
}
