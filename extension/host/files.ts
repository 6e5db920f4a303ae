/** Paths and files on the host, some of which a sandbox can change at any moment. */

import { existsSync, readlinkSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

/** Normalizes a path as Pi does before it resolves it. */
export function tidyPath(given: string): string {
	const path = given.replace(/[\u00A0\u2000-\u200A\u202F\u205F\u3000]/g, " ").replace(/^@/, "");
	return path.startsWith("file://") ? fileURLToPath(path) : path;
}

/** Resolves a path as Pi's own tools do. */
export function hostPath(given: string, cwd: string): string {
	const path = tidyPath(given);
	return resolve(cwd, path === "~" || path.startsWith("~/") ? homedir() + path.slice(1) : path);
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
