/** Shows the controller's questions to the user, and sends the answers back. */

import type { UserAnswer } from "../generated.ts";
import type { Message } from "../link/controller.ts";
import type { Services } from "../services.ts";
import { visible, visibleLines } from "../text.ts";
import { confirm, select } from "./ask.ts";

type Needed = Pick<Services, "context" | "closed" | "supervisor" | "ui">;

export class Questions {
	readonly #services: Needed;
	readonly #open = new Map<number, AbortController>();

	constructor(services: Needed) {
		this.#services = services;
	}

	async ask({ question, title, message, options }: Message<"question">): Promise<void> {
		const { context, closed, supervisor, ui } = this.#services;
		const controller = supervisor.running;
		if (!controller) return;
		const withdrawn = new AbortController();
		this.#open.set(question, withdrawn);
		const signal = AbortSignal.any([withdrawn.signal, closed]);
		const show = async (): Promise<UserAnswer> => {
			if (signal.aborted) return "dismissed";
			if (message !== null)
				return { picked: Number(await confirm(context, visible(title), visibleLines(message), signal)) };
			const picked = await select(context, visibleLines(title), options, signal);
			return picked === undefined ? "dismissed" : { picked };
		};
		const answer = context.hasUI ? await ui.queueDialog(show).catch((): UserAnswer => "dismissed") : "absent";
		if (signal.aborted) return;
		this.#open.delete(question);
		controller.send({ type: "answer", question, answer });
	}

	withdraw(question: number): void {
		this.#open.get(question)?.abort();
		this.#open.delete(question);
	}

	withdrawAll(): void {
		for (const question of [...this.#open.keys()]) this.withdraw(question);
	}
}
