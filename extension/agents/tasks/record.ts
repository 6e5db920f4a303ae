/** What is stored of a task: an entry in the parent's session at its start and at its end, and its transcript. */

import { randomBytes } from "node:crypto";
import { closeSync, existsSync, mkdirSync, openSync } from "node:fs";
import { join } from "node:path";
import {
	type ExtensionAPI,
	type ExtensionContext,
	getAgentDir,
	SessionManager,
} from "@earendil-works/pi-coding-agent";
import { type Static, Type } from "typebox";
import { Value } from "typebox/value";
import { TASK_ENTRY } from "../stored.ts";

/** Also the form of a copy's id, so that a task's copy has the task's. */
const ID = "^[0-9a-f]{8}$";
const STATES = ["queued", "running", "completed", "error", "stopped", "interrupted"] as const;

const RECORD = Type.Object({
	version: Type.Literal(1),
	id: Type.String({ pattern: ID }),
	/** The task that started it. */
	parent: Type.Optional(Type.String({ pattern: ID })),
	agent: Type.String({ maxLength: 64 }),
	description: Type.String({ maxLength: 200 }),
	state: Type.Enum(STATES),
	/** It rises each time that the task goes on. */
	run: Type.Integer(),
	isBackground: Type.Boolean(),
	calls: Type.Integer(),
	seconds: Type.Number(),
	/** Of a background task that has ended. */
	result: Type.Optional(Type.String()),
});

export type TaskRecord = Static<typeof RECORD>;
export type TaskState = TaskRecord["state"];
export type EndState = Exclude<TaskState, "queued" | "running">;

export function isLive({ state }: Pick<TaskRecord, "state">): boolean {
	return state === "queued" || state === "running";
}

/** The last record of each task. A sandbox may have written the session's file, so each is checked. */
export function loadRecords({ sessionManager }: ExtensionContext): Map<string, TaskRecord> {
	const records = sessionManager
		.getEntries()
		.map((entry) => entry.type === "custom" && entry.customType === TASK_ENTRY && entry.data)
		.filter((data): data is TaskRecord => Boolean(data) && Value.Check(RECORD, data));
	return new Map(records.map((record) => [record.id, { ...record }]));
}

export function saveRecord(pi: ExtensionAPI, record: TaskRecord): void {
	pi.appendEntry(TASK_ENTRY, { ...record });
}

/** The tasks' own sessions. They are kept in memory if the parent's is. */
export class Transcripts {
	readonly #context: ExtensionContext;
	readonly #folder = join(getAgentDir(), "pi-sbx", "tasks");
	readonly #inMemory = new Map<string, SessionManager>();

	constructor(context: ExtensionContext) {
		this.#context = context;
	}

	newId(): string {
		const id = randomBytes(4).toString("hex");
		return this.has(id) ? this.newId() : id;
	}

	has(id: string): boolean {
		return this.#inMemory.has(id) || existsSync(this.#file(id));
	}

	open(id: string): SessionManager {
		const { cwd, sessionManager } = this.#context;
		if (sessionManager.getSessionFile() === undefined && !this.has(id))
			this.#inMemory.set(id, SessionManager.inMemory(cwd));
		const inMemory = this.#inMemory.get(id);
		if (inMemory) return inMemory;
		mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
		// Pi would make the file readable for all.
		closeSync(openSync(this.#file(id), "a", 0o600));
		return SessionManager.open(this.#file(id), this.#folder, cwd);
	}

	#file(id: string): string {
		return join(this.#folder, `${id}.jsonl`);
	}
}
