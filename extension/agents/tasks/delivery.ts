/**
 * Brings background tasks' results to the primary agent, each once, and only on the branch that started the
 * task. They wait here until the agent is idle, and not in Pi's queue, which Escape empties.
 */

import type { ExtensionAPI, SessionEntry } from "@earendil-works/pi-coding-agent";
import type { Services } from "../../services.ts";
import { RESULT_MESSAGE, TASK_ENTRY } from "../stored.ts";
import { isLive, type TaskRecord } from "./record.ts";
import { taskXml } from "./result.ts";

/** Pi has no one event for the end of all that keeps it busy, such as a compaction. */
const RETRY_MS = 250;

export class Delivery {
	readonly #pi: ExtensionAPI;
	readonly #services: Services;
	#waiting: TaskRecord[] = [];
	#retry?: NodeJS.Timeout;

	constructor(pi: ExtensionAPI, services: Services) {
		this.#pi = pi;
		this.#services = services;
	}

	/** Adds the results that an earlier Pi did not deliver. They start no turn. */
	catchUp(records: TaskRecord[]): void {
		const entries = this.#services.context.sessionManager.getEntries();
		const delivered = new Set(
			entries.map(
				(entry) =>
					entry.type === "custom_message" && entry.customType === RESULT_MESSAGE && key(entry.details),
			),
		);
		const isDue = (record: TaskRecord): boolean =>
			record.isBackground && record.parent === undefined && !isLive(record) && !delivered.has(key(record));
		this.#waiting.push(...records.filter(isDue));
		this.flush({ mayStartTurn: false });
	}

	add(record: TaskRecord): void {
		this.#waiting.push({ ...record });
		if (!this.#startedHere().has(key(record))) {
			const text = `Task ${record.id} has ended. Its result waits on the branch that started it, and \`/sbx subagents ${record.id}\` shows it.`;
			this.#services.ui.notify("info", text);
		}
		this.#flushWhenIdle();
	}

	/** While the agent runs, it is only for a Pi with no user. */
	flush({ mayStartTurn }: { mayStartTurn: boolean }): void {
		clearTimeout(this.#retry);
		if (this.#waiting.length === 0) return;
		const here = this.#startedHere();
		const due = this.#waiting.filter((record) => here.has(key(record)));
		this.#waiting = this.#waiting.filter((record) => !due.includes(record));
		// Someone who has stopped a task does not want more work for that.
		const startsTurn = mayStartTurn && due.some(({ state }) => state !== "stopped");
		for (const [index, { result = "", ...details }] of due.entries()) {
			const message = {
				customType: RESULT_MESSAGE,
				content: taskXml(details, result),
				display: true,
				details,
			};
			const triggerTurn = startsTurn && (index === due.length - 1 || !this.#services.context.isIdle());
			this.#pi.sendMessage(message, { triggerTurn, deliverAs: "followUp" });
		}
	}

	#flushWhenIdle(): void {
		const { closed, context } = this.#services;
		clearTimeout(this.#retry);
		if (closed.aborted) return;
		if (context.isIdle()) this.flush({ mayStartTurn: true });
		else this.#retry = setTimeout(() => this.#flushWhenIdle(), RETRY_MS).unref();
	}

	/** The runs whose start is on the current branch. */
	#startedHere(): Set<string | false> {
		const start = (entry: SessionEntry): string | false =>
			entry.type === "custom" &&
			entry.customType === TASK_ENTRY &&
			(entry.data as TaskRecord | undefined)?.state === "queued" &&
			key(entry.data);
		return new Set(this.#services.context.sessionManager.getBranch().map(start));
	}
}

/** Names one run of a task. */
function key(record: unknown): string {
	const { id, run } = (record ?? {}) as Partial<TaskRecord>;
	return `${id} ${run}`;
}
