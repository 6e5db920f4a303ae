/** Resolves to nothing as soon as `signal` is aborted. `work` goes on. */
export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T | undefined> {
	return new Promise((resolve, reject) => {
		const giveUp = (): void => resolve(undefined);
		if (signal?.aborted) giveUp();
		signal?.addEventListener("abort", giveUp);
		work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", giveUp));
	});
}
