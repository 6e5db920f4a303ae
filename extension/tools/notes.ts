/** Notes after a command's output. They tell the model what the sandbox refused, and why. */

import type { Briefing } from "../generated.ts";
import { visible } from "../text.ts";

/** The limit for one command. A loop of refused requests must not fill the model's context. */
const MAX_NOTES = 10;
/** Matches the error of a write to a read-only mount, as C, Node or Python prints it. */
const MOUNT_ERROR =
	/(: |\[Errno \d+\] |\()(read-only file system|device or resource busy)|\b(EROFS|EBUSY): /i;
/** Matches only a whole error line. It is for a command that succeeded, which may just have printed a file. */
const MOUNT_ERROR_LINE = /^[\w./-]+: .*: (Read-only file system|Device or resource busy)$/m;

export class Notes {
	readonly #notes = new Set<string>();

	add(text: string): void {
		if (this.#notes.size < MAX_NOTES) this.#notes.add(text);
	}

	/** Explains the read-only paths, if the command ran into one. */
	addForOutput(output: string, exitCode: number, briefing: Briefing | null | undefined): void {
		if (briefing && (exitCode === 0 ? MOUNT_ERROR_LINE : MOUNT_ERROR).test(output))
			this.#notes.add(briefing.files);
	}

	/** Removes these notes and `others`, and returns them as text. */
	take(others: Notes): string {
		const all = new Set([...this.#notes, ...others.#notes]);
		this.#notes.clear();
		others.#notes.clear();
		return all.size === 0 ? "" : `\n${[...all].map((note) => `\n[pi-sbx: ${visible(note)}]`).join("")}`;
	}
}
