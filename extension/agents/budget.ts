/** How many steps and how much time an agent has left for one prompt. */

import type { AgentInfo } from "../generated.ts";

export const LAST_STEP = "This is your last step, and no tool will run. Say what is done, and what is left.";
export const NO_STEPS = "the agent has reached its limit of steps.";

export class Budget {
	readonly agent: AgentInfo;
	readonly #steps: number;
	readonly #onTimeout: () => void;
	#stepsTaken = 0;
	#remainingMs?: number;
	#runsSince = 0;
	#pauses = 0;
	#timer?: NodeJS.Timeout;

	/** The time starts now. */
	constructor(agent: AgentInfo, onTimeout: () => void) {
		const { steps, timeout } = agent;
		this.agent = agent;
		this.#steps = steps ?? Number.POSITIVE_INFINITY;
		this.#remainingMs = timeout === null ? undefined : timeout * 1000;
		this.#onTimeout = onTimeout;
		this.#run();
	}

	/** Whether the step that is under way, or else the next, is the last. No tool runs in it. */
	get isAtLastStep(): boolean {
		return this.#stepsTaken + 1 >= this.#steps;
	}

	get isSpent(): boolean {
		return this.#stepsTaken >= this.#steps;
	}

	endStep(): void {
		this.#stepsTaken += 1;
	}

	/** Stops the clock until `question` has settled. */
	pauseFor(question: Promise<unknown>): void {
		if (this.#pauses++ === 0 && this.#remainingMs !== undefined) {
			clearTimeout(this.#timer);
			this.#remainingMs -= performance.now() - this.#runsSince;
		}
		const resume = (): void => {
			if (--this.#pauses === 0) this.#run();
		};
		question.then(resume, resume);
	}

	end(): void {
		clearTimeout(this.#timer);
		this.#remainingMs = undefined;
	}

	#run(): void {
		if (this.#remainingMs === undefined) return;
		this.#runsSince = performance.now();
		this.#timer = setTimeout(this.#onTimeout, Math.max(0, this.#remainingMs));
	}
}
