// Seeded choices.
import { createHash } from "node:crypto";

export class Dice {
	#state: number;

	constructor(seed: string) {
		this.#state = createHash("sha256").update(seed).digest().readUInt32LE() || 1;
	}

	pick<T>(choices: readonly T[]): T {
		return choices[this.below(choices.length)];
	}

	chance(probability: number): boolean {
		return this.below(1e6) < probability * 1e6;
	}

	/** Marsaglia's xorshift. */
	below(bound: number): number {
		this.#state ^= this.#state << 13;
		this.#state ^= this.#state >>> 17;
		this.#state ^= this.#state << 5;
		return Math.floor(((this.#state >>> 0) / 2 ** 32) * bound);
	}
}
