/** The controller's questions to the user. */

import type { UserAnswer } from "../generated.ts";
import type { Controller, Message } from "../link/controller.ts";
import type { Router } from "../router.ts";
import { visibleLines } from "../text.ts";
import { select } from "./ask.ts";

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
			const picked = await select(router.context, visibleLines(title), options, signal);
			return picked === undefined ? "dismissed" : { picked };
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
