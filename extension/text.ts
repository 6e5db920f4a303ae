/** Control and format characters. They can drive a terminal, reorder a line or hide in it. */
const INVISIBLE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Cs}]/gu;

/** Escapes every invisible character, newlines included. */
export function visible(text: string): string {
	return text.replace(INVISIBLE, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/** Escapes every invisible character but newlines. */
export function visibleLines(text: string): string {
	return text.split("\n").map(visible).join("\n");
}

/** Escapes what can drive a terminal or reorder a line. It keeps tabs, and the joiners of emoji and of some scripts. */
export function visibleText(text: string): string {
	return text.replaceAll("\r\n", "\n").replace(/[^\n\t\u200C\u200D]+/g, visible);
}

/** Shortens a long text to its start and its end, and says how much was left out. */
export function abridged(text: string, characters: number): string {
	if (text.length <= characters) return text;
	const [start, end] = [text.slice(0, characters / 2), text.slice(-characters / 2)];
	return `${start}[… ${text.length - characters} more characters …]${end}`;
}

export function messageOf(error: unknown): string {
	return error instanceof Error ? error.message : String(error);
}
