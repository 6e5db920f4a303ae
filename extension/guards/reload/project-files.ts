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
	/** From the project's folder, sorted. Each is a file, a symbolic link, or an empty folder. */
	changed: string[];
	snapshot: Snapshot;
}

export class ProjectFiles {
	readonly #router: Router;
	readonly #project: string;
	/** What was there before any sandbox, or what the user has since agreed to. */
	#trusted?: Promise<Snapshot>;
	/** For each start of the built-in sandbox, the identity of the `.pi` that it could not write, if there was one. */
	readonly #protected = new Set<string | undefined>();

	constructor({ context, router }: Services) {
		this.#router = router;
		this.#project = realPath(context.cwd);
	}

	/** Call it at each change of the router's status. */
	onStatusChanged(): void {
		const { choice, status } = this.#router;
		if (!this.#trusted && (!choice.host || this.isExposed)) {
			this.#trusted = takeSnapshot(this.#project, "unknown at first");
			this.#router.holdCallsUntil(this.#trusted);
		}
		if (!status.sandbox) return;
		// Unlike elsewhere, the strict assumption here is that the sandbox protects nothing.
		if (status.capabilities?.hidesFiles) this.#protected.add(this.#identity());
		else carried.exposedFolders = [...new Set([...exposedFolders(), ...writable(status.sandbox.folders)])];
	}

	get isExposed(): boolean {
		return exposedFolders().length + writable(this.#router.state.folders).length > 0;
	}

	async review(): Promise<Review> {
		if (!this.isExposed) return { changed: [], snapshot: new Map() };
		const [trusted, snapshot] = await Promise.all([this.#trusted, takeSnapshot(this.#project, "unknown")]);
		const couldWrite = this.#writeCheck();
		/** The link is as it was, so another link on its way has been bent, perhaps to any file of the host. */
		const isRedirected = (path: string, real: string): boolean => {
			const link = path.slice(0, -1);
			const isSameLink = path.endsWith("/") && trusted?.get(link)?.stamp === snapshot.get(link)?.stamp;
			return isSameLink && trusted?.get(path)?.real !== real;
		};
		const changed = new Set<string>();
		const holders = new Set<string>();
		for (const [path, { stamp, real, link }] of snapshot) {
			const isWritten = trusted?.get(path)?.stamp !== stamp && couldWrite(real);
			if (!isWritten && !isRedirected(path, real)) continue;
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
		// Or the next `git add -A` would commit what the user has just refused.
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

	/** The built-in sandbox keeps `.pi` read-only for as long as that folder is not replaced. */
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
