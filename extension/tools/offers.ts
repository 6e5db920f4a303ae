/** Offers `/sbx allow`'s question when a file tool misses a host path that is only not allowed yet. */

import type { Services } from "../services.ts";

export class PathOffers {
	readonly #services: Services;
	/** The user is asked once for each. */
	readonly #asked = new Set<string>();
	/** A yes restarts the sandbox, which must not interrupt an earlier offer's retry. */
	#queue: Promise<unknown> = Promise.resolve();

	constructor(services: Services) {
		this.#services = services;
	}

	/** Returns the result of `retry` if the user allows the path. The first call changed nothing on the host. */
	offer<T>(argument: string, retry: () => Promise<T>, signal?: AbortSignal): Promise<T | undefined> {
		const { context, router, supervisor, ui } = this.#services;
		if (context.mode !== "tui") return Promise.resolve(undefined);
		const { choice, generation } = router.state;
		const turn = this.#queue.then(async () => {
			if (signal?.aborted || router.choice !== choice) return undefined;
			// An earlier yes may have covered this path too.
			const result = router.state.generation !== generation && (await retry().catch(() => undefined));
			if (result || this.#asked.has(argument)) return result || undefined;
			this.#asked.add(argument);
			const { text, restart } = await supervisor.ask<"outcome">({ type: "command", name: "allow", argument });
			if (!restart || router.choice !== choice) return undefined;
			ui.notify("info", text);
			router.dispatch({ type: "reselect" });
			return retry();
		});
		this.#queue = turn.catch(() => {});
		return turn;
	}
}
