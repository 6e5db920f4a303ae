/** Limits how many subagents run at once. One that waits for its own subagents gives up its place meanwhile. */

export class Places {
	readonly #limit: () => number;
	readonly #queue = new Set<() => void>();
	#taken = 0;

	constructor(limit: () => number) {
		this.#limit = limit;
	}

	get isFull(): boolean {
		// Tasks that were started before the limit became 0 still end.
		return this.#taken >= Math.max(1, this.#limit());
	}

	/** Resolves to whether a place was taken. It was not if `signal` was aborted first. */
	take(signal: AbortSignal): Promise<boolean> {
		if (signal.aborted) return Promise.resolve(false);
		return new Promise((resolve) => {
			const giveUp = (): void => resolve(!this.#queue.delete(admit));
			const admit = (): void => {
				signal.removeEventListener("abort", giveUp);
				resolve(true);
			};
			signal.addEventListener("abort", giveUp, { once: true });
			this.#queue.add(admit);
			this.admit();
		});
	}

	release(): void {
		this.#taken -= 1;
		this.admit();
	}

	/** Fills the free places, in the order of arrival. */
	admit(): void {
		for (const admit of this.#queue) {
			if (this.isFull) return;
			this.#queue.delete(admit);
			this.#taken += 1;
			admit();
		}
	}
}

/** One subagent's claim to a place. */
export class Place {
	readonly #places: Places;
	readonly #signal: AbortSignal;
	readonly #onWait: (wait: Promise<void>) => void;
	#isHeld = false;
	#taking?: Promise<void>;
	#waits = 0;

	/** `onWait` gets the promise of each wait for a place. */
	constructor(places: Places, signal: AbortSignal, onWait: (wait: Promise<void>) => void) {
		this.#onWait = onWait;
		this.#places = places;
		this.#signal = signal;
	}

	take(): Promise<void> {
		this.#taking ??= this.#places.take(this.#signal).then((isHeld) => {
			[this.#isHeld, this.#taking] = [isHeld, undefined];
			if (this.#waits > 0) this.leave();
		});
		this.#onWait(this.#taking);
		return this.#taking;
	}

	leave(): void {
		if (this.#isHeld) this.#places.release();
		this.#isHeld = false;
	}

	/** Leaves the place until `work`, and all other such work, is done. */
	async lendFor<T>(work: Promise<T>): Promise<T> {
		this.#waits += 1;
		this.leave();
		try {
			return await work;
		} finally {
			if (--this.#waits === 0) await this.take();
		}
	}
}
