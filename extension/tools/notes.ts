/** What follows a command's output, to tell the model why the sandbox refused the command something. */

import type { Briefing } from "../generated.ts";
import { visible } from "../text.ts";

/** A loop of refused requests must not fill the model's context. */
const MAX_NOTES = 10;
/** How a failed command says that a mount is in its way: in C's words, Node's or Python's. */
const MOUNT_ERROR =
	/(: |\[Errno \d+\] |\()(read-only file system|device or resource busy)|\b(EROFS|EBUSY): /i;
/** A command that succeeds may only be printing a file, so it must have a line of a program's own complaint. */
const MOUNT_COMPLAINT = /^[\w./-]+: .*: (Read-only file system|Device or resource busy)$/m;

export class Notes {
	readonly #notes = new Set<string>();

	add(text: string): void {
		if (this.#notes.size < MAX_NOTES) this.#notes.add(text);
	}

	/** Explains the read-only paths, if the command ran into one. */
	addForOutput(output: string, exitCode: number, briefing: Briefing | null | undefined): void {
		if (briefing && (exitCode === 0 ? MOUNT_COMPLAINT : MOUNT_ERROR).test(output))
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
