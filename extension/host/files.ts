/** Paths and files on the host, some of which a sandbox can change under our hands. */

import { closeSync, constants, fstatSync, openSync, readlinkSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

/** macOS: fail if any part of the path is a link. Node does not name it. */
const O_NOFOLLOW_ANY = 0x20000000;

/** What Pi does to a path before it resolves it. */
export function tidyPath(given: string): string {
	const path = given.replace(/[\u00A0\u2000-\u200A\u202F\u205F\u3000]/g, " ").replace(/^@/, "");
	return path.startsWith("file://") ? fileURLToPath(path) : path;
}

/** Where Pi's own tools take a path to be. */
export function hostPath(given: string, cwd: string): string {
	const path = tidyPath(given);
	return resolve(cwd, path === "~" || path.startsWith("~/") ? homedir() + path.slice(1) : path);
}

export function isWithin(path: string, folder: string): boolean {
	return path === folder || path.startsWith(folder.endsWith("/") ? folder : `${folder}/`);
}

/** A path with its links resolved, dangling ones too, as far as it exists. */
export function realPath(path: string, linksLeft = 40): string {
	try {
		return realpathSync.native(path);
	} catch {
		if (dirname(path) === path) return path;
		const inRealFolder = join(realPath(dirname(path), linksLeft), basename(path));
		try {
			if (linksLeft > 0)
				return realPath(resolve(dirname(inRealFolder), readlinkSync(inRealFolder)), linksLeft - 1);
		} catch {
			// It is not a link, only missing.
		}
		return inRealFolder;
	}
}

/** Opens a regular file whose path has no link in it, even if one is being swapped in. */
export function openExactly(path: string): number {
	const noLinks = process.platform === "darwin" ? O_NOFOLLOW_ANY : constants.O_NOFOLLOW;
	const descriptor = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOCTTY | noLinks);
	try {
		if (process.platform !== "darwin" && readlinkSync(`/proc/self/fd/${descriptor}`) !== path) {
			throw new Error(`${path} leads through a symbolic link, so it is not read on the host.`);
		}
		if (!fstatSync(descriptor).isFile()) throw new Error(`${path} is not a regular file.`);
		return descriptor;
	} catch (error) {
		closeSync(descriptor);
		throw error;
	}
}
