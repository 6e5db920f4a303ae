/** Other extensions' listeners to one event of the API. */

export class Listeners<Event> {
	readonly #listeners = new Set<(event: Event) => unknown>();
	readonly #onError: (error: unknown) => void;

	constructor(onError: (error: unknown) => void) {
		this.#onError = onError;
	}

	/** Returns a function that ends the subscription. */
	add(listener: (event: Event) => unknown): () => void {
		this.#listeners.add(listener);
		return () => void this.#listeners.delete(listener);
	}

	/** Each gets a copy. A listener may be async, and an unhandled rejection would end Pi. */
	emit(event: Event): void {
		for (const listener of [...this.#listeners])
			(async () => listener(structuredClone(event)))().catch(this.#onError);
	}
}
