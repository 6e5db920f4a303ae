import { setTimeout as sleep } from "node:timers/promises";

/** Generous, because tests must pass on a loaded machine. */
export const DEADLINE_MS = Number(process.env.PI_SBX_TEST_DEADLINE_MS ?? 90_000);

/**
 * Environment variables for a Pi whose controller gives up a silent worker after 6 s, not 30. A worker on a
 * loaded machine still answers in that time.
 */
export const FAST_HEARTBEAT = { PI_SBX_TIMINGS: "heartbeat=1000" };

/** Polls until `probe` gives something truthy, and returns that. `what` goes into the failure. */
export async function until<T>(
	probe: () => T | Promise<T>,
	what: string | (() => string) = String(probe),
	deadlineMs = DEADLINE_MS,
): Promise<NonNullable<T>> {
	const deadline = performance.now() + deadlineMs;
	for (let pause = 2; ; pause = Math.min(pause * 2, 50)) {
		const found = await probe();
		if (found) return found;
		if (performance.now() > deadline) {
			throw new Error(`Gave up waiting for ${typeof what === "string" ? what : what()}`);
		}
		await sleep(pause);
	}
}

/** A string must be equal; a pattern must match. */
export function matches(text: string | undefined, wanted: string | RegExp): boolean {
	return text !== undefined && (typeof wanted === "string" ? text === wanted : wanted.test(text));
}
