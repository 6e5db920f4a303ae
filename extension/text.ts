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

/** The start and the end of a long text, and how much lies between. */
export function abridged(text: string, characters: number): string {
	if (text.length <= characters) return text;
	const [start, end] = [text.slice(0, characters / 2), text.slice(-characters / 2)];
	return `${start}[… ${text.length - characters} more characters …]${end}`;
}

export function messageOf(error: unknown): string {
	return error instanceof Error ? error.message : String(error);
}
