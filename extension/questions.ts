/** The controller's questions to the user, and its notes for the model. */

import type { Controller, Message } from "./controller.ts";
import type { UserAnswer } from "./generated.ts";
import type { Router } from "./router.ts";
import { visible, visibleLines } from "./text.ts";

/** A loop of refused requests must not fill the model's context. */
const MOST_NOTES = 10;
/** What programs print when a mount is in their way. */
const MOUNT_IN_THE_WAY = /Read-only file system|EROFS|Device or resource busy|EBUSY/;

export class Questions {
	readonly #router: Router;
	readonly #open = new Map<number, AbortController>();

	constructor(router: Router) {
		this.#router = router;
	}

	async ask(controller: Controller, { question, title, options }: Message<"question">): Promise<void> {
		const router = this.#router;
		const withdrawn = new AbortController();
		this.#open.set(question, withdrawn);
		const signal = AbortSignal.any([withdrawn.signal, router.closed]);
		const show = async (): Promise<UserAnswer> => {
			if (signal.aborted) return "dismissed";
			const label = await router.context.ui.select(visibleLines(title), options, { signal });
			const picked = options.indexOf(label ?? "");
			return picked < 0 ? "dismissed" : { picked };
		};
		const answer = router.context.hasUI
			? await router.inTurn(show).catch((): UserAnswer => "dismissed")
			: "absent";
		if (signal.aborted) return;
		this.#open.delete(question);
		controller.send({ type: "answer", question, answer });
	}

	/** With no number, all of them. */
	withdraw(question?: number): void {
		for (const each of question === undefined ? [...this.#open.keys()] : [question]) {
			this.#open.get(each)?.abort();
			this.#open.delete(each);
		}
	}
}

export class Notes {
	readonly #waiting = new Set<string>();

	add(text: string): void {
		if (this.#waiting.size < MOST_NOTES) this.#waiting.add(text);
	}

	/** What to put after a command's output, to say why the sandbox refused it something. */
	after(output: string, router: Router): string {
		const briefing = router.status.sandbox?.briefing;
		if (briefing && MOUNT_IN_THE_WAY.test(output)) this.#waiting.add(briefing.files);
		if (this.#waiting.size === 0) return "";
		const text = [...this.#waiting].map((note) => `\n[pi-sbx: ${visible(note)}]`).join("");
		this.#waiting.clear();
		return `\n${text}`;
	}
}
