/** Fingerprints of all that Pi would load from a project's `.pi/`. */

import type { BigIntStats, Dirent } from "node:fs";
import { lstat, readdir, realpath, stat } from "node:fs/promises";
import { basename, join } from "node:path";

export const CONFIG_FOLDER = ".pi";
/** Pi loads these, with all that is in them. */
const RESOURCES = [
	...["settings.json", "mcp.json", "SYSTEM.md", "APPEND_SYSTEM.md"],
	...["extensions", "skills", "prompts", "themes", "npm", "git"],
];
/** Elsewhere in the folder, what an extension can import or an MCP server can be. Notes and sessions are left alone. */
const CODE = /\.([cm]?[jt]sx?|node|wasm|py|(ba|z)?sh|rb|pl|php|lua|jar)$|^package\.json$/i;
/** Such a name is a program if it is executable. */
const NO_ENDING = /^[^.]+$/;
/** Under one name of the folder. Beyond it, that name counts as changed. */
const MAX_ENTRIES = 200_000;

export interface Entry {
	stamp: string;
	/** Where it is, with the links above it resolved. */
	real: string;
	/** The outermost symbolic link on the way to it. Nothing is ever moved from behind one. */
	link?: string;
}

/** By the path from the project's folder. With a final slash, the path of a link stands for its target. */
export type Snapshot = Map<string, Entry>;

interface Visit {
	path: string;
	real: string;
	link?: string;
	/** Whether it is one of the resources, or in one. */
	isResource: boolean;
	/** What is left for the name in `.pi` that it lies under. */
	budget: { entries: number };
}

/** What cannot be checked gets the stamp `unknown`, so it differs from a snapshot taken with another. */
export async function takeSnapshot(project: string, unknown: string): Promise<Snapshot> {
	const snapshot: Snapshot = new Map();
	const record = ({ path, real, link }: Visit, stamp: string): void =>
		void snapshot.set(path, { stamp, real, link });

	const visit = async (here: Visit, linksAbove: string[]): Promise<void> => {
		const own = await lstat(here.real, { bigint: true }).catch(absent);
		if (!own) return;
		if (own.isFile() && !here.isResource && NO_ENDING.test(basename(here.path)) && !(own.mode & 0o111n))
			return;
		const isLink = own.isSymbolicLink();
		if (!own.isDirectory()) record(here, stampOf(own));
		else if (here.isResource) record(here, "folder");
		const real = isLink ? await realpath(here.real).catch(absent) : here.real;
		const found = isLink && real ? await stat(real, { bigint: true }).catch(absent) : own;
		if (!real || !found || (isLink && linksAbove.includes(real))) return;
		const link = here.link ?? (isLink ? here.path : undefined);
		if (isLink)
			record({ ...here, path: `${here.path}/`, real, link }, found.isDirectory() ? "folder" : stampOf(found));
		if (!found.isDirectory()) return;

		// A folder that cannot be listed can still be loaded from by name.
		const listed = await readdir(real, { withFileTypes: true }).catch(absent);
		here.budget.entries -= listed?.length ?? 0;
		if (!listed) return record(here, unknown);
		if (here.budget.entries < 0) return;
		const isTop = here.path === CONFIG_FOLDER;
		const above = isLink ? [...linksAbove, real] : linksAbove;
		const visitChild = async (name: string): Promise<void> => {
			const isResource = here.isResource || (isTop && RESOURCES.includes(name));
			const budget = isTop ? { entries: MAX_ENTRIES } : here.budget;
			const child = { path: join(here.path, name), real: join(real, name), link, isResource, budget };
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

/** Resources are looked for by name, as Pi does, since the file system may ignore case. */
function namesInTop(listed: Dirent[]): string[] {
	return [...new Set([...RESOURCES, ...namesIn(listed, false)])];
}

function namesIn(listed: Dirent[], isResource: boolean): string[] {
	const counts = (entry: Dirent): boolean =>
		isResource || !entry.isFile() || CODE.test(entry.name) || NO_ENDING.test(entry.name);
	return listed.filter(counts).map(({ name }) => name);
}

/** No process can set a change time. */
function stampOf(file: BigIntStats): string {
	return `${file.ino} ${file.size} ${file.ctimeNs}`;
}

function absent(): undefined {
	return undefined;
}
