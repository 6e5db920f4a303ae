/** Writes a call's fields for a dialog, so that none can pass for another. */

import { visible } from "../text.ts";

/** The size of a call that gets no warning of its length. More may not fit above the dialog's buttons. */
const SHORT_LINES = 12;
const SHORT_CHARACTERS = 1000;

export function callText(fields: Record<string, unknown>): string {
	const lines = Object.entries(fields).flatMap(([name, value]) => field(name, value));
	const text = lines.join("\n");
	if (lines.length <= SHORT_LINES && text.length <= SHORT_CHARACTERS) return text;
	return `${text}\n\nThis is long (${lines.length} lines, ${text.length} characters). Be sure to read all of it.`;
}

function field(name: string, value: unknown): string[] {
	if (value === undefined) return [];
	if (typeof value === "object" && value !== null) {
		return Object.entries(value).flatMap(([key, inner]) => field(`${name}.${key}`, inner));
	}
	const lines = String(value).split("\n").map(visible);
	return lines.length === 1
		? [`${visible(name)}: ${lines[0]}`]
		: [`${visible(name)}:`, ...lines.map((line) => `  │ ${line}`)];
}
