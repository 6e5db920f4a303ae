/** Keeps the live tasks' rows current: those of their calls, and those above the editor. */

import type { Services } from "../../services.ts";
import { liveRows, type Row, treeLines } from "./rows.ts";

const MAX_ROWS = 8;
const WIDGET = "pi-sbx-tasks";
/** Changes are drawn together after this long. */
const REDRAW_MS = 100;
const TICK_MS = 1000;

export class Board {
	/** Each updates the row of a call that waits for a task. */
	readonly watchers = new Set<() => void>();
	readonly #services: Services;
	readonly #liveTasks: () => Row[];
	#redraw?: NodeJS.Timeout;
	#tick?: NodeJS.Timeout;
	#shown = "";

	constructor(services: Services, liveTasks: () => Row[]) {
		this.#services = services;
		this.#liveTasks = liveTasks;
	}

	drawSoon(): void {
		this.#redraw ??= setTimeout(() => this.draw(), REDRAW_MS).unref();
	}

	draw(): void {
		const { closed, context } = this.#services;
		clearTimeout(this.#redraw);
		clearTimeout(this.#tick);
		this.#redraw = undefined;
		if (closed.aborted) return;
		const live = this.#liveTasks();
		if (live.length > 0) this.#tick = setTimeout(() => this.draw(), TICK_MS).unref();
		for (const update of this.watchers) update();
		// A foreground task of the primary agent has its call's row, and is here only to head its own subagents.
		const isShown = ({ id, isBackground, parent }: Row): boolean =>
			isBackground || parent !== undefined || live.some((other) => other.parent === id);
		const lines = treeLines(live.filter(isShown));
		const more = lines.splice(MAX_ROWS).length;
		if (more > 0) lines.push(`and ${more} more, which \`/sbx subagents\` lists`);
		if (lines.join("\n") === this.#shown) return;
		this.#shown = lines.join("\n");
		if (lines.length === 0) context.ui.setWidget(WIDGET, undefined);
		else if (context.mode === "tui") context.ui.setWidget(WIDGET, (_tui, theme) => liveRows(lines, theme));
		else context.ui.setWidget(WIDGET, lines);
	}
}
