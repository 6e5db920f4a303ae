/** Keeps track of the files that Pi would load from the project, and that a sandbox could have written. */

import { lstatSync, mkdtempSync, renameSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { carried } from "../../carried.ts";
import type { SharedFolder } from "../../generated.ts";
import { isWithin, realPath } from "../../host/files.ts";
import { makeFolders, withPinnedPath } from "../../host/no-follow.ts";
import type { Router } from "../../routing/router.ts";
import type { Services } from "../../services.ts";
import { CONFIG_FOLDER, type Snapshot, takeSnapshot } from "./snapshot.ts";

export interface Review {
	/** Sorted paths, relative to the project. Each is a file, a symlink, or an empty folder. */
	changed: string[];
	snapshot: Snapshot;
}

export class ProjectFiles {
	readonly #router: Router;
	readonly #project: string;
	/** The files as they were before any sandbox, or as the user has since approved them. */
	#trusted?: Promise<Snapshot>;
	/** For each start of a sandbox that hides files, the identity of the `.pi` that it could not write, if any. */
	readonly #protected = new Set<string | undefined>();

	constructor({ context, router }: Services) {
		this.#router = router;
		this.#project = realPath(context.cwd);
	}

	/** Takes the first snapshot, and records what a ready sandbox can write. */
	onStatusChanged(): void {
		const { choice, status } = this.#router;
		if (!this.#trusted && (!choice.host || this.isExposed)) {
			this.#trusted = takeSnapshot(this.#project, "unknown at first");
			this.#router.holdCallsUntil(this.#trusted);
		}
		if (!status.sandbox) return;
		// Unlike elsewhere, the strict assumption here is that the sandbox protects nothing.
		if (status.capabilities?.enforcesPolicy) this.#protected.add(this.#identity());
		else carried.exposedFolders = [...new Set([...exposedFolders(), ...writable(status.sandbox.folders)])];
	}

	get isExposed(): boolean {
		return exposedFolders().length + writable(this.#router.state.folders).length > 0;
	}

	async review(): Promise<Review> {
		if (!this.isExposed) return { changed: [], snapshot: new Map() };
		const [trusted, snapshot] = await Promise.all([this.#trusted, takeSnapshot(this.#project, "unknown")]);
		const couldWrite = this.#writeCheck();
		/**
		 * Whether an unchanged symlink has a new target. Another on its way was changed, perhaps to any host
		 * file.
		 */
		const isRedirected = (path: string, real: string): boolean => {
			const symlink = path.slice(0, -1);
			const isSameSymlink =
				path.endsWith("/") && trusted?.get(symlink)?.stamp === snapshot.get(symlink)?.stamp;
			return isSameSymlink && trusted?.get(path)?.real !== real;
		};
		const changed = new Set<string>();
		const parents = new Set<string>();
		for (const [path, { stamp, real, symlink }] of snapshot) {
			const isWritten = trusted?.get(path)?.stamp !== stamp && couldWrite(real);
			if (!isWritten && !isRedirected(path, real)) continue;
			changed.add(symlink ?? path);
			parents.add(dirname(symlink ?? path));
		}
		const isListed = (path: string): boolean => snapshot.get(path)?.stamp !== "folder" || !parents.has(path);
		return { changed: [...changed].filter(isListed).sort(), snapshot };
	}

	approve({ snapshot }: Review): void {
		if (this.isExposed) this.#trusted = Promise.resolve(snapshot);
	}

	/** Moves the changed files to a new folder of the project, and returns its name. */
	async setAside({ changed, snapshot }: Review): Promise<string> {
		const trusted = await this.#trusted;
		// A new folder is moved whole, because even an empty `extensions` makes Pi save its trust in the project.
		const outermostNew = (path: string): string =>
			snapshot.has(dirname(path)) && !trusted?.has(dirname(path)) ? outermostNew(dirname(path)) : path;
		const folder = basename(
			withPinnedPath(join(this.#project, ".pi-set-aside-"), (prefix) => mkdtempSync(prefix)),
		);
		// Git must ignore the folder, or the next `git add -A` would commit what the user has just refused.
		withPinnedPath(join(this.#project, folder, ".gitignore"), (file) =>
			writeFileSync(file, "*\n", { flag: "wx" }),
		);
		for (const path of new Set(changed.map(outermostNew))) {
			const [from, to] = [join(this.#project, path), join(this.#project, folder, path)];
			if (!lstatSync(from, { throwIfNoEntry: false })) continue;
			makeFolders(dirname(to));
			withPinnedPath(from, (source) => withPinnedPath(to, (destination) => renameSync(source, destination)));
		}
		return folder;
	}

	/** Returns whether a sandbox could write a path. One that hides files protects `.pi` until it is replaced. */
	#writeCheck(): (path: string) => boolean {
		const identity = this.#identity();
		const wasProtected = identity !== undefined && [...this.#protected].every((each) => each === identity);
		const inside = (folders: string[], path: string): boolean =>
			folders.some((folder) => isWithin(path, folder));
		const shared = writable(this.#router.state.folders);
		return (path) =>
			inside(exposedFolders(), path) ||
			(inside(shared, path) && !(wasProtected && isWithin(path, join(this.#project, CONFIG_FOLDER))));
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

function exposedFolders(): string[] {
	return carried.exposedFolders ?? [];
}

function writable(folders: readonly SharedFolder[]): string[] {
	return folders.filter((folder) => folder.writable).map(({ host }) => host);
}
