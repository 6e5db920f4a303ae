/**
 * Brings background tasks' results to the primary agent, each once. They wait here, and not in Pi's queue,
 * which Escape empties.
 */

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { isLive, type TaskRecord } from "./record.ts";
import { taskXml } from "./result.ts";

export const RESULT_MESSAGE = "pi-sbx-task-result";

export class Delivery {
	readonly #pi: ExtensionAPI;
	readonly #context: ExtensionContext;
	readonly #waiting: TaskRecord[] = [];

	constructor(pi: ExtensionAPI, context: ExtensionContext) {
		this.#pi = pi;
		this.#context = context;
	}

	/** Adds the results that an earlier Pi did not deliver. They start no turn. */
	catchUp(records: TaskRecord[]): void {
		const key = (record?: Partial<TaskRecord>): string => `${record?.id} ${record?.run}`;
		const delivered = new Set(
			this.#context.sessionManager
				.getEntries()
				.filter((entry) => entry.type === "custom_message" && entry.customType === RESULT_MESSAGE)
				.map((entry) => key((entry as { details?: TaskRecord }).details)),
		);
		const isDue = (record: TaskRecord): boolean =>
			record.isBackground && record.parent === undefined && !isLive(record) && !delivered.has(key(record));
		this.#waiting.push(...records.filter(isDue));
		this.flush({ mayStartTurn: false });
	}

	add(record: TaskRecord): void {
		this.#waiting.push({ ...record });
		if (this.#context.isIdle()) this.flush({ mayStartTurn: true });
	}

	flush({ mayStartTurn }: { mayStartTurn: boolean }): void {
		for (const { result = "", ...details } of this.#waiting.splice(0)) {
			// Someone who has stopped a task does not want more work for that.
			const triggerTurn = mayStartTurn && details.state !== "stopped";
			const message = {
				customType: RESULT_MESSAGE,
				content: taskXml(details, result),
				display: true,
				details,
			};
			this.#pi.sendMessage(message, { triggerTurn, deliverAs: "followUp" });
		}
	}
}
