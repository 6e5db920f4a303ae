/** Keeps track of the files that Pi would load from the project, and that a sandbox could have written. */

import { lstatSync, mkdtempSync, renameSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { isWithin, realPath } from "../../host/files.ts";
import { makeFolders, withPinnedPath } from "../../host/no-follow.ts";
import type { Router } from "../../router.ts";
import { CONFIG_FOLDER, type Snapshot, takeSnapshot } from "./snapshot.ts";

export interface Review {
	/** From the project's folder, sorted. Each is a file, a symbolic link, or an empty folder. */
	changed: string[];
	snapshot: Snapshot;
}

export class ProjectFiles {
	readonly #router: Router;
	readonly #project: string;
	/** What was there before any sandbox, or what the user has since agreed to. */
	#trusted?: Promise<Snapshot>;
	/** For each sandbox so far, the identity of the `.pi` that it could not write, if there was one. */
	readonly #protected = new Set<string | undefined>();

	constructor(router: Router) {
		this.#router = router;
		this.#project = realPath(router.context.cwd);
	}

	/** Call it at each change of the router's status. */
	followStatus(): void {
		const { choice, status, hidesFiles } = this.#router;
		if (!choice.host && !this.#trusted) {
			this.#trusted = takeSnapshot(this.#project, "unknown at first");
			this.#router.holdCallsUntil(this.#trusted);
		}
		if (status.sandbox) this.#protected.add(hidesFiles ? this.#identity() : undefined);
	}

	get isExposed(): boolean {
		return this.#router.folders.some(({ writable }) => writable);
	}

	async review(): Promise<Review> {
		if (!this.isExposed) return { changed: [], snapshot: new Map() };
		const [trusted, snapshot] = await Promise.all([this.#trusted, takeSnapshot(this.#project, "unknown")]);
		const couldWrite = this.#writeCheck();
		const changed = new Set<string>();
		const holders = new Set<string>();
		for (const [path, { stamp, real, link }] of snapshot) {
			if (trusted?.get(path)?.stamp === stamp || !couldWrite(real)) continue;
			changed.add(link ?? path);
			holders.add(dirname(link ?? path));
		}
		const isListed = (path: string): boolean => snapshot.get(path)?.stamp !== "folder" || !holders.has(path);
		return { changed: [...changed].filter(isListed).sort(), snapshot };
	}

	agreeTo({ snapshot }: Review): void {
		if (this.isExposed) this.#trusted = Promise.resolve(snapshot);
	}

	/** Moves the changed files to a new folder of the project, and returns its name. */
	async setAside({ changed, snapshot }: Review): Promise<string> {
		const trusted = await this.#trusted;
		// A new folder goes whole: even an empty `extensions` makes Pi save its trust in the project.
		const outermostNew = (path: string): string =>
			snapshot.has(dirname(path)) && !trusted?.has(dirname(path)) ? outermostNew(dirname(path)) : path;
		const folder = basename(
			withPinnedPath(join(this.#project, ".pi-set-aside-"), (prefix) => mkdtempSync(prefix)),
		);
		for (const path of new Set(changed.map(outermostNew))) {
			const [from, to] = [join(this.#project, path), join(this.#project, folder, path)];
			if (!lstatSync(from, { throwIfNoEntry: false })) continue;
			makeFolders(dirname(to));
			withPinnedPath(from, (source) => withPinnedPath(to, (destination) => renameSync(source, destination)));
		}
		return folder;
	}

	/** The built-in sandbox keeps `.pi` read-only for as long as that folder is not replaced. */
	#writeCheck(): (path: string) => boolean {
		const identity = this.#identity();
		const wasProtected = identity !== undefined && [...this.#protected].every((each) => each === identity);
		const writable = this.#router.folders.filter((folder) => folder.writable);
		return (path) =>
			writable.some(({ host }) => isWithin(path, host)) &&
			!(wasProtected && isWithin(path, join(this.#project, CONFIG_FOLDER)));
	}

	#identity(): string | undefined {
		try {
			const found = lstatSync(join(this.#project, CONFIG_FOLDER), { bigint: true });
			return found.isDirectory() ? `${found.ino} ${found.birthtimeNs}` : undefined;
		} catch {
			return undefined;
		}
	}
}
