/** Notes after a call's result. They tell the model what the sandbox refused, and why. */

import { visible } from "../text.ts";

/** The limit for one call. A loop of refused requests must not fill the model's context. */
const MAX_NOTES = 10;

export class Notes {
	readonly #notes = new Set<string>();
	#isOverLimit = false;
	/** The arguments with which `/sbx allow` would let the call succeed. */
	allow?: string;

	add(text: string): void {
		if (this.#notes.size < MAX_NOTES) this.#notes.add(text);
		else this.#isOverLimit ||= !this.#notes.has(text);
	}

	/** Removes these notes and `others`, and returns them as text. */
	take(others = new Notes()): string {
		const all = new Set([...this.#notes, ...others.#notes]);
		if (this.#isOverLimit || others.#isOverLimit) all.add("More notes were left out.");
		for (const each of [this, others]) {
			each.#notes.clear();
			each.#isOverLimit = false;
		}
		return all.size === 0 ? "" : `\n${[...all].map((note) => `\n[pi-sbx: ${visible(note)}]`).join("")}`;
	}
}
