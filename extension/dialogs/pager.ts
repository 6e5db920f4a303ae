/** Shows a diff or a transcript in the terminal, coloured and scrollable. Its text must be safe already. */

import { DynamicBorder, type ExtensionContext, type Theme } from "@earendil-works/pi-coding-agent";
import {
	type Component,
	matchesKey,
	type TUI,
	truncateToWidth,
	wrapTextWithAnsi,
} from "@earendil-works/pi-tui";

/** The rows taken by the borders and the hint, and by Pi's footer and status. */
const OTHER_ROWS = 9;
/** For each kind of text, the colour of a line by its first character. Any other line is bold. */
const COLOURS: Record<Kind, Record<string, Parameters<Theme["fg"]>[0]>> = {
	diff: {
		"+": "toolDiffAdded",
		"-": "toolDiffRemoved",
		" ": "toolDiffContext",
		"@": "muted",
		"#": "warning",
	},
	transcript: { ">": "accent", "|": "text", " ": "muted", "#": "warning" },
};

type Kind = "diff" | "transcript";

interface Row {
	text: string;
	/** The first character of its line. */
	kind: string;
}

/** Resolves when the user closes it, or `closed` is aborted. */
export function showPages(
	{ ui }: ExtensionContext,
	text: string,
	closed: AbortSignal,
	kind: Kind,
): Promise<void> {
	// This promise replaces Pi's, which stays pending when a reload removes the viewer.
	return new Promise((resolve, reject) => {
		closed.addEventListener("abort", () => resolve(), { once: true });
		ui.custom<void>((tui, theme, _keys, close) => new Pager(tui, theme, text, kind, close)).then(
			resolve,
			reject,
		);
	});
}

class Pager implements Component {
	/** Makes Pi pass on PageUp and PageDown, which otherwise scroll the transcript. */
	readonly capturesViewportInput = true;
	readonly #tui: TUI;
	readonly #theme: Theme;
	readonly #kind: Kind;
	readonly #lines: string[];
	readonly #close: () => void;
	#rows: Row[] = [];
	#width = 0;
	#first = 0;

	constructor(tui: TUI, theme: Theme, text: string, kind: Kind, close: () => void) {
		this.#kind = kind;
		this.#tui = tui;
		this.#theme = theme;
		this.#lines = text.trimEnd().replaceAll("\t", "    ").split("\n");
		this.#close = close;
	}

	handleInput(key: string): void {
		const is = (...names: Parameters<typeof matchesKey>[1][]): boolean =>
			names.some((name) => matchesKey(key, name));
		const files = (): number[] =>
			this.#rows.flatMap(({ text, kind }, at) => (kind === "d" && text.startsWith("diff ") ? [at] : []));
		if (is("escape", "q", "enter", "ctrl+c")) this.#close();
		else if (is("down", "j")) this.#first += 1;
		else if (is("up", "k")) this.#first -= 1;
		else if (is("pageDown", "space")) this.#first += this.#pageRows;
		else if (is("pageUp", "b")) this.#first -= this.#pageRows;
		else if (is("home", "g")) this.#first = 0;
		else if (is("end", "shift+g")) this.#first = this.#rows.length;
		else if (is("n")) this.#first = files().find((at) => at > this.#first) ?? this.#first;
		else if (is("p")) this.#first = files().findLast((at) => at < this.#first) ?? 0;
		this.#first = Math.max(0, Math.min(this.#first, this.#rows.length - this.#pageRows));
	}

	render(width: number): string[] {
		const theme = this.#theme;
		if (width !== this.#width) {
			this.#width = width;
			this.#rows = this.#lines.flatMap((line) =>
				wrap(line, width).map((text) => ({ text, kind: line.charAt(0) })),
			);
			this.#first = Math.min(this.#first, this.#rows.length - 1);
		}
		const page = this.#rows.slice(this.#first, this.#first + this.#pageRows);
		const colours = COLOURS[this.#kind];
		const paint = ({ text, kind }: Row): string =>
			colours[kind] ? theme.fg(colours[kind], text) : theme.bold(text);
		const fileKeys = this.#kind === "diff" ? "  n p next and previous file" : "";
		const border = new DynamicBorder((text) => theme.fg("border", text)).render(width);
		const hint = `Lines ${this.#first + 1}-${this.#first + page.length} of ${this.#rows.length}  ↑↓ PageUp PageDown scroll${fileKeys}  q close`;
		return [...border, ...page.map(paint), truncateToWidth(theme.fg("dim", hint), width), ...border];
	}

	invalidate(): void {}

	get #pageRows(): number {
		return Math.max(1, this.#tui.terminal.rows - OTHER_ROWS);
	}
}

/** No part of a line is cut off, or a change could hide past the screen's edge. */
function wrap(line: string, width: number): string[] {
	if (!/^[ -~]*$/.test(line)) return wrapTextWithAnsi(line, width);
	return Array.from({ length: Math.ceil(line.length / width) || 1 }, (_, row) =>
		line.slice(row * width, (row + 1) * width),
	);
}
