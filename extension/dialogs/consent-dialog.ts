/**
 * A terminal dialog that may open while the user is typing a message.
 *
 * Text goes on into that message. The arrow keys and Enter count only after a pause in the typing,
 * and any text puts the selection back on the first option, which allows nothing. Down and Enter
 * are also how one finishes a message, so with a message under way a yes takes one more key.
 */

import { DynamicBorder, getSelectListTheme, type Theme } from "@earendil-works/pi-coding-agent";
import { type Component, Editor, type Focusable, matchesKey, Text, type TUI } from "@earendil-works/pi-tui";
import { notifyUnlessCancelled } from "./notification.ts";

/**
 * The pause after which keys count. It is longer than the gap between two keys, and too short to read
 * a question.
 */
const PAUSE_MS = 700;
const MAX_VISIBLE_OPTIONS = 10;
/** The rows taken by the dialog's border and position line, and by Pi's footer and status. */
const OTHER_ROWS = 9;

/** All of its text must already be safe for a terminal. */
export interface Question {
	title: string;
	message?: string;
	options: string[];
}

/** `typed` is the user's whole message, if they changed it under the dialog. */
type OnClose = (picked: number | undefined, typed: string | undefined) => void;

export class ConsentDialog implements Component, Focusable {
	/** Makes Pi pass on PageUp and PageDown, which otherwise scroll the transcript. */
	capturesViewportInput = false;
	readonly #tui: TUI;
	readonly #theme: Theme;
	readonly #question: Question;
	readonly #editor: Editor;
	readonly #cancelNotification: () => void;
	#onClose?: OnClose;
	#selected = 0;
	#firstRow = 0;
	#pageRows = 1;
	#hasTyped = false;
	#isFocused = false;
	#isListening = false;
	#awaitsConfirmation = false;
	#pause?: NodeJS.Timeout;

	constructor(tui: TUI, theme: Theme, question: Question, draft: string, onClose: OnClose) {
		this.#tui = tui;
		this.#theme = theme;
		this.#question = question;
		this.#onClose = onClose;
		this.#cancelNotification = notifyUnlessCancelled(tui.terminal);
		const borderColor = (text: string): string => theme.fg("borderMuted", text);
		this.#editor = new Editor(tui, { borderColor, selectList: getSelectListTheme() });
		this.#editor.disableSubmit = true;
		this.#editor.setText(draft);
		this.#editor.onChange = () => {
			this.#hasTyped = true;
		};
	}

	get focused(): boolean {
		return this.#isFocused;
	}

	/** Restarts the pause on focus. Focus also returns after another extension's dialog has covered this one. */
	set focused(isFocused: boolean) {
		this.#isFocused = isFocused;
		if (isFocused) this.#awaitPause();
	}

	handleInput(key: string): void {
		this.#cancelNotification();
		const step = matchesKey(key, "down") ? 1 : matchesKey(key, "up") ? -1 : 0;
		const isEnter = matchesKey(key, "enter");
		if (matchesKey(key, "escape") || matchesKey(key, "ctrl+c")) this.#close(undefined);
		else if (matchesKey(key, "pageDown")) this.#firstRow += this.#pageRows;
		else if (matchesKey(key, "pageUp")) this.#firstRow -= this.#pageRows;
		else if (this.#awaitsConfirmation && matchesKey(key, "ctrl+y")) this.#close(this.#selected);
		else if (step === 0 && !isEnter) {
			this.#editor.handleInput(key);
			this.#awaitPause();
		} else if (!this.#isListening) this.#awaitPause();
		else if (!isEnter) this.#select(this.#selected + step);
		else if (this.#selected > 0 && this.#hasDraft) this.#awaitsConfirmation = true;
		else this.#close(this.#selected);
	}

	render(width: number): string[] {
		const theme = this.#theme;
		const lines = (text: string): readonly string[] => new Text(text, 1, 0).render(width);
		const { title, message } = this.#question;
		const border = new DynamicBorder((text) => theme.fg("border", text)).render(width);
		const controls = [
			...["", ...lines(this.#optionRows().join("\n")), "", ...lines(this.#hint())],
			...(this.#hasDraft ? this.#editor.render(width) : border),
		];
		const text = lines(theme.fg("accent", theme.bold(title)) + (message ? `\n${message}` : ""));
		// The text is paged, because Pi silently cuts off a dialog that is taller than the screen.
		this.#pageRows = Math.max(1, this.#tui.terminal.rows - controls.length - OTHER_ROWS);
		this.#firstRow = Math.max(0, Math.min(this.#firstRow, text.length - this.#pageRows));
		const page = text.slice(this.#firstRow, this.#firstRow + this.#pageRows);
		this.capturesViewportInput = page.length < text.length;
		const position = `Lines ${this.#firstRow + 1}-${this.#firstRow + page.length} of ${text.length}. PageDown and PageUp show the others.`;
		return [
			...border,
			...page,
			...(this.capturesViewportInput ? lines(theme.fg("warning", position)) : []),
			...controls,
		];
	}

	invalidate(): void {
		this.#editor.invalidate();
	}

	/** Closes the dialog with no answer. */
	dispose(): void {
		this.#close(undefined);
	}

	get #hasDraft(): boolean {
		return this.#editor.getText() !== "";
	}

	#select(index: number): void {
		this.#selected = Math.max(0, Math.min(index, this.#question.options.length - 1));
		this.#awaitsConfirmation = false;
	}

	#hint(): string {
		if (this.#awaitsConfirmation)
			return this.#theme.fg("warning", "You are writing a message. Press ctrl+y if you mean this answer.");
		const hint = this.#isListening
			? "↑↓ navigate  enter select  escape refuse"
			: "Keys count after a pause. What you type stays in your message.";
		return this.#theme.fg("dim", hint);
	}

	#optionRows(): string[] {
		const { options } = this.#question;
		const rows = options.map((option, index) => {
			const isSelected = index === this.#selected;
			const color = this.#isListening ? (isSelected ? "accent" : "text") : "dim";
			return this.#theme.fg(color, `${isSelected ? "→" : " "} ${option}`);
		});
		if (rows.length <= MAX_VISIBLE_OPTIONS) return rows;
		const first = Math.max(0, this.#selected + 1 - MAX_VISIBLE_OPTIONS);
		return [...rows.slice(first, first + MAX_VISIBLE_OPTIONS), `  (${this.#selected + 1}/${rows.length})`];
	}

	#awaitPause(): void {
		this.#select(0);
		this.#isListening = false;
		clearTimeout(this.#pause);
		this.#pause = setTimeout(() => {
			// Keys that came while Pi was busy are read after timers, and must not find it listening.
			const pause = this.#pause;
			setImmediate(() => {
				this.#isListening = pause === this.#pause;
				this.#tui.requestRender();
			});
		}, PAUSE_MS);
	}

	#close(picked: number | undefined): void {
		const onClose = this.#onClose;
		this.#onClose = undefined;
		clearTimeout(this.#pause);
		this.#cancelNotification();
		onClose?.(picked, this.#hasTyped ? this.#editor.getExpandedText() : undefined);
	}
}
