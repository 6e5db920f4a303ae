/** Characters that drive a terminal, reorder a line or hide in it. */
const UNSEEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Cs}]/gu;

/** One line, with every unseen character spelled out. */
export function visible(text: string): string {
	return text.replace(UNSEEN, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/** The same for each line of a text. */
export function visibleLines(text: string): string {
	return text.split("\n").map(visible).join("\n");
}

export function messageOf(error: unknown): string {
	return error instanceof Error ? error.message : String(error);
}
