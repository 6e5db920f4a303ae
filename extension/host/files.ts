/** Paths and files on the host, some of which a sandbox can change at any moment. */

import { existsSync, lstatSync, readlinkSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

/** The spaces that Pi's tools turn into plain ones. */
const UNUSUAL_SPACES = /[\u00A0\u2000-\u200A\u202F\u205F\u3000]/g;

/** Normalizes a path as Pi does before it resolves it, but for its spaces, which depend on what exists. */
export function tidyPath(given: string): string {
	const path = given.replace(/^@/, "");
	return path.startsWith("file://") ? fileURLToPath(path) : path;
}

/** Puts a relative path below `folder`. It resolves nothing, since the path is the sandbox's. */
export function inFolder(folder: string | undefined, path: string): string {
	return !folder || /^(\/|~(\/|$))/.test(path) ? path : `./${folder}/${path}`;
}

/**
 * Resolves a path as the sandbox's tools do. A name with an unusual space is taken as it is if it exists,
 * and otherwise with plain spaces, as in Pi. With `creates`, a name that exists in neither form stays too.
 */
export function hostPath(given: string, cwd: string, creates = false): string {
	const tidy = tidyPath(given);
	const path = resolve(cwd, tidy === "~" || tidy.startsWith("~/") ? homedir() + tidy.slice(1) : tidy);
	if (given.search(UNUSUAL_SPACES) < 0 || isPresent(path)) return path;
	const plain = (name: string): string => (given.includes(name) ? name.replace(UNUSUAL_SPACES, " ") : name);
	const names = path.split("/");
	const allPlain = names.map(plain).join("/");
	if (isPresent(allPlain)) return allPlain;
	return names.reduce((folder, name) => {
		const spellings = [join(folder, name), join(folder, plain(name))];
		return spellings.find(isPresent) ?? spellings[creates ? 0 : 1];
	}, "/");
}

/** Whether the name is taken, if only by a dangling symlink. */
export function isPresent(path: string): boolean {
	try {
		return Boolean(lstatSync(path));
	} catch {
		return false;
	}
}

export function isWithin(path: string, folder: string): boolean {
	return path === folder || path.startsWith(folder.endsWith("/") ? folder : `${folder}/`);
}

/** Resolves a path's symlinks, dangling ones too, as far as the path exists. */
export function realPath(path: string, symlinksLeft = 40): string {
	try {
		return realpathSync.native(path);
	} catch {
		if (dirname(path) === path) return path;
		const inRealFolder = join(realPath(dirname(path), symlinksLeft), basename(path));
		try {
			if (symlinksLeft > 0)
				return realPath(resolve(dirname(inRealFolder), readlinkSync(inRealFolder)), symlinksLeft - 1);
		} catch {
			// It is not a symlink, only missing.
		}
		return inRealFolder;
	}
}

/** Returns the first existing spelling of those that Pi's read tries, or else the path itself. */
export function existingSpelling(path: string): string {
	const decomposed = path.normalize("NFD");
	const curled = [path, decomposed].map((name) => name.replaceAll("'", "\u2019"));
	const spellings = [path, path.replace(/ (?=[AP]M\.)/gi, "\u202F"), decomposed, ...curled];
	return spellings.find((name) => existsSync(name)) ?? path;
}
