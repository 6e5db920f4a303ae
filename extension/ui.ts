/** A session's notices, footer and dialog queue. */

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { unlessAborted } from "./abort.ts";
import type { Level } from "./generated.ts";
import type { Status } from "./routing/state.ts";
import { abridged, visible } from "./text.ts";

/** The longest notice of each level. A warning may quote a file of any size. */
const MAX_CHARACTERS: Record<Level, number> = { info: Number.POSITIVE_INFINITY, warning: 20_000 };

/** The subagent for which a question is asked. */
export interface Asker {
	/** It is safe to print. */
	name: string;
	task?: string;
}

/** It shows nothing once the session has ended, because Pi's context is then stale. */
export class Ui {
	/** Each is called with the promise of each dialog, as it joins the queue. */
	readonly onQuestion = new Set<(question: Promise<unknown>, asker?: Asker) => void>();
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

	showRole(role: string | undefined): void {
		if (!this.#closed.aborted) this.#context.ui.setStatus("pi-sbx-agent", role && visible(`agent: ${role}`));
	}

	/** Shows a dialog once the earlier ones have closed. Pi would replace an open dialog with the new one. */
	queueDialog<T>(show: () => Promise<T>): Promise<T> {
		return this.#announce(this.#enqueue(show));
	}

	/** The same for a question about a call. An abort ends it at once, also while it waits behind another. */
	queueQuestion<T>(show: () => Promise<T>, ended: AbortSignal, asker?: Asker): Promise<T | undefined> {
		const dialog = this.#enqueue(async () => (ended.aborted ? undefined : show()));
		return this.#announce(unlessAborted(dialog, ended), asker);
	}

	#enqueue<T>(show: () => Promise<T>): Promise<T> {
		const dialog = this.#lastDialog.then(show);
		this.#lastDialog = dialog.catch(() => {});
		return dialog;
	}

	#announce<T>(dialog: Promise<T>, asker?: Asker): Promise<T> {
		for (const listener of this.onQuestion) listener(dialog, asker);
		return dialog;
	}
}

function footer(
	{ phase, which = "no sandbox", progress, uploadedPercent, sandbox }: Status,
	sharesWorkspace: boolean,
): string {
	if (progress) return progress;
	if (phase === "host") return "host (disabled)";
	if (phase === "waiting") return "waiting for sandbox";
	if (uploadedPercent !== undefined) return `${phase}: ${which} (sending the worker, ${uploadedPercent}%)`;
	if (phase !== "ready") return `${phase}: ${which}`;
	if (sandbox?.copy) return `${which} (copy${sandbox.copy.isProtected ? "" : "; project not protected"})`;
	return sharesWorkspace ? which : `${which} (files not shared)`;
}
