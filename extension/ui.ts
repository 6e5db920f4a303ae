/** A session's notices, footer and dialog queue. */

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { Level } from "./generated.ts";
import type { Status } from "./routing/state.ts";
import { abridged, visible } from "./text.ts";

/** The longest notice of each level. A warning may quote a file of any size. */
const MAX_CHARACTERS: Record<Level, number> = { info: Number.POSITIVE_INFINITY, warning: 20_000 };

/** It shows nothing once the session has ended, because Pi's context is then stale. */
export class Ui {
	readonly #context: ExtensionContext;
	readonly #closed: AbortSignal;
	#lastDialog: Promise<unknown> = Promise.resolve();

	constructor(context: ExtensionContext, closed: AbortSignal) {
		this.#context = context;
		this.#closed = closed;
	}

	notify(level: Level, text: string): void {
		if (this.#closed.aborted) return;
		const shown = abridged(text, MAX_CHARACTERS[level]);
		if (this.#context.hasUI) this.#context.ui.notify(shown, level);
		else process.stderr.write(`pi-sbx: ${shown}\n`);
	}

	showStatus(status: Status, sharesWorkspace: boolean): void {
		if (this.#closed.aborted) return;
		this.#context.ui.setStatus("pi-sbx", visible(`sbx: ${footer(status, sharesWorkspace)}`));
	}

	/** Shows a dialog once the earlier ones have closed. Pi would replace an open dialog with the new one. */
	queueDialog<T>(show: () => Promise<T>): Promise<T> {
		const dialog = this.#lastDialog.then(show);
		this.#lastDialog = dialog.catch(() => {});
		return dialog;
	}
}

function footer(
	{ phase, which = "no sandbox", progress, sandbox }: Status,
	sharesWorkspace: boolean,
): string {
	if (progress) return progress;
	if (phase === "host") return "host (disabled)";
	if (phase === "waiting") return "waiting for sandbox";
	if (phase !== "ready") return `${phase}: ${which}`;
	if (sandbox?.copy) return `${which} (copy${sandbox.copy.isProtected ? "" : "; project not protected"})`;
	return sharesWorkspace ? which : `${which} (files not shared)`;
}
