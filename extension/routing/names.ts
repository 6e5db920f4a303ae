/** Checks on a sandbox's name that must work with no controller. Only the controller parses a name. */

import { HOST_WORDS } from "../generated.ts";

export const MAX_NAME_LENGTH = 4096;

export function meansHost(word: string): boolean {
	return HOST_WORDS.includes(word);
}

/** Refuses what is too long, has control characters, or reads as an option or a phrase. */
export function isPlausibleName(text: unknown): text is string {
	if (typeof text !== "string" || text.length > MAX_NAME_LENGTH) return false;
	return /^[\w.+]\P{Cc}*$/u.test(text) && !/^[\w.+-]+\s/.test(text);
}
