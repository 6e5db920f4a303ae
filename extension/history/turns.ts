/** Tells the controller where each turn ends. It takes the checkpoints, and only for a turn that has made a call. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Services } from "../services.ts";
import { abridged } from "../text.ts";

const MAX_LABEL_CHARACTERS = 200;

export class Turns {
	readonly #services: Services;
	/** How many things are under way that may make calls: the agent, a `!`, another extension's call. */
	#running = 0;
	#isAgentRunning = false;
	#label = "";
	#callsBefore = 0;
	#hasHostCall = false;

	constructor(services: Services) {
		this.#services = services;
	}

	get isUnderWay(): boolean {
		return this.#running > 0;
	}

	set isAgentRunning(isRunning: boolean) {
		if (isRunning === this.#isAgentRunning) return;
		this.#isAgentRunning = isRunning;
		this.#running += isRunning ? 1 : -1;
		if (this.#running === 0) this.#end();
	}

	/** Each prompt is a turn, also one that was queued while the agent ran. */
	beginPrompt(text: string): void {
		if (this.#running <= 1 && this.#label !== "") this.#end();
		this.#label = text || "a prompt with no text";
	}

	/** A turn can also begin with a background task's result. */
	nameIfUnnamed(label: string): void {
		if (this.#isAgentRunning) this.#label ||= label;
	}

	/** Runs work that is a turn of its own, unless one is under way. */
	async during<T>(label: string, work: () => Promise<T>): Promise<T> {
		if (this.#running++ === 0) this.#label = label;
		try {
			return await work();
		} finally {
			// Pi adds a `!` to the session once its command has returned, and the turn is to end with that entry.
			setImmediate(() => {
				if (--this.#running === 0) this.#end();
			});
		}
	}

	/** Waits for the turn's first checkpoint, since a tool on the host can change the project too. */
	async beforeHostCall(): Promise<void> {
		const { router, supervisor } = this.#services;
		if (this.#hasHostCall || router.status.phase !== "ready") return;
		await supervisor.running?.ask({ type: "command", name: "checkpoint", argument: "" }).catch(() => {});
		this.#hasHostCall = true;
	}

	#end(): void {
		const { closed, context, router, supervisor } = this.#services;
		if (!closed.aborted && (this.#hasHostCall || router.counts.made > this.#callsBefore)) {
			const label = abridged(this.#label, MAX_LABEL_CHARACTERS).toWellFormed();
			supervisor.running?.send({
				type: "endTurn",
				label,
				anchor: context.sessionManager.getLeafId() ?? undefined,
			});
		}
		this.#callsBefore = router.counts.made;
		this.#hasHostCall = false;
		this.#label = "";
	}
}

export function followTurns(
	pi: ExtensionAPI,
	current: () => { turns: Turns },
	runsOnHost: (tool: string) => boolean,
): void {
	pi.on("agent_start", () => {
		current().turns.isAgentRunning = true;
	});
	pi.on("agent_settled", () => {
		current().turns.isAgentRunning = false;
	});
	pi.on("message_start", ({ message }) => {
		if (message.role === "custom" && message.display) current().turns.nameIfUnnamed("a message to the agent");
		if (message.role !== "user") return;
		const { content } = message;
		const text = typeof content === "string" ? content : content.find((part) => part.type === "text")?.text;
		current().turns.beginPrompt(text ?? "");
	});
	pi.on("tool_call", ({ toolName }) =>
		!runsOnHost(toolName)
			? undefined
			: current()
					.turns.beforeHostCall()
					.then(() => undefined),
	);
}
