/**
 * Uses a real path of the host, and fails if a symlink has been put anywhere on it.
 * A sandbox that shares a folder can swap one in between any check and the use.
 */

import {
	type BigIntStats,
	closeSync,
	constants,
	fstatSync,
	lstatSync,
	mkdirSync,
	openSync,
	readFileSync,
	readlinkSync,
} from "node:fs";
import { basename, dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../text.ts";

const IS_MAC = process.platform === "darwin";
/**
 * Flags that Node lacks. The first (macOS) refuses any symlink in the path; the second (Linux) opens
 * without reading.
 */
const O_NOFOLLOW_ANY = 0x20000000;
const O_PATH = 0o10000000;
/** A wait longer than a tick of the clock that stamps files. */
const CLOCK_TICK_MS = 20;
const SEARCH_ATTEMPTS = 3;

function symlinkError(path: string): Error {
	return new Error(`${path} now leads through a symlink, so it is not used on the host.`);
}

/** Opens a folder. On Linux `path` leads to it whatever happens to its name; macOS has no such path. */
export function pinFolder(folder: string): { path: string; close(): void } {
	const descriptor = openSync(folder, constants.O_DIRECTORY | (IS_MAC ? O_NOFOLLOW_ANY : O_PATH));
	const pinned = {
		path: IS_MAC ? folder : `/proc/self/fd/${descriptor}`,
		close: () => closeSync(descriptor),
	};
	if (IS_MAC || readlinkSync(pinned.path) === folder) return pinned;
	pinned.close();
	throw symlinkError(folder);
}

/** Gives `use` a path to the same name, in its pinned folder. */
export function withPinnedPath<T>(path: string, use: (pinned: string) => T): T {
	const folder = pinFolder(dirname(path));
	const pinned = join(folder.path, basename(path));
	try {
		return use(pinned);
	} catch (error) {
		if ((error as NodeJS.ErrnoException).code === "ELOOP") throw symlinkError(path);
		throw Object.assign(error as Error, { message: messageOf(error).replace(pinned, () => path) });
	} finally {
		folder.close();
	}
}

/** Opens a file and follows no symlink. It never blocks on a named pipe. */
export function openNoFollow(path: string, flags: number): number {
	const safely = constants.O_NONBLOCK | constants.O_NOCTTY | (IS_MAC ? O_NOFOLLOW_ANY : constants.O_NOFOLLOW);
	return withPinnedPath(path, (pinned) => openSync(pinned, flags | safely, 0o666));
}

export function openRegularFile(path: string): number {
	const descriptor = openNoFollow(path, constants.O_RDONLY);
	if (fstatSync(descriptor).isFile()) return descriptor;
	closeSync(descriptor);
	throw new Error(`${path} is not a regular file.`);
}

export function readRegularFile(path: string): Buffer {
	return closing(openRegularFile(path), (descriptor) => readFileSync(descriptor));
}

export function closing<T>(descriptor: number, use: (descriptor: number) => T): T {
	try {
		return use(descriptor);
	} finally {
		closeSync(descriptor);
	}
}

export function makeFolders(folder: string): void {
	if (lstatSync(folder, { throwIfNoEntry: false })) return;
	makeFolders(dirname(folder));
	withPinnedPath(folder, (pinned) => {
		try {
			mkdirSync(pinned);
		} catch (error) {
			if ((error as NodeJS.ErrnoException).code !== "EEXIST") throw error;
		}
	});
}

/**
 * Runs a search, and returns its result only if the path did not move meanwhile. Other programs search by
 * name, so it cannot be pinned. A rename, even there and back, changes its change time and its folder's.
 */
export async function whileUnmoved<T>(path: string, search: () => Promise<T>): Promise<T> {
	for (let attempt = 0; attempt < SEARCH_ATTEMPTS; attempt++) {
		const before = stampsTo(path);
		await sleep(CLOCK_TICK_MS);
		const outcome = search();
		await outcome.catch(() => {});
		const after = stampsTo(path);
		const differs = (index: number): boolean => !before[index] || before[index] !== after[index];
		const hasMoved = (index: number): boolean => differs(index) && before[index - 1] !== after[index - 1];
		if (!before.some((_, index) => hasMoved(index))) return outcome;
	}
	throw new Error(`${path} or a folder above it kept changing while it was searched. Try again.`);
}

/** Returns a fingerprint of each component of the path, from the root down. A missing one has none. */
function stampsTo(path: string): (string | undefined)[] {
	const above = dirname(path) === path ? [] : stampsTo(dirname(path));
	let found: BigIntStats;
	try {
		found = lstatSync(path, { bigint: true });
	} catch {
		return [...above, undefined];
	}
	if (found.isSymbolicLink()) throw symlinkError(path);
	return [...above, `${found.ino} ${found.ctimeNs}`];
}
