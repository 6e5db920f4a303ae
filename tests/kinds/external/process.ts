// One process of a `/codex` session: its input, its capped output, and its end.
import { setTimeout as sleep } from "node:timers/promises";
import type { Child } from "./machine.ts";
import { demand } from "./parameters.ts";

const EVENT_BYTES = 16 * 1024;
const REMEMBERED_WRITES = 4096;
const FAILED = 125;

export interface Started {
	argv: string[];
	cwd: string;
	env: Record<string, string>;
	/** As many as were sent. */
	outputBytes: number;
	/** None while it runs. */
	exitCode?: number;
}

export class Process {
	readonly record: Started;
	readonly #writes = new Map<string, Buffer>();
	readonly #hasStdin: boolean;
	#startingWrites: number;
	#child?: Child;
	#isKilled = false;
	#hasExited = false;

	constructor({ argv, cwd, env }, hasStdin: boolean, startingWrites = 0) {
		this.#startingWrites = startingWrites;
		this.record = { argv, cwd, env, outputBytes: 0, exitCode: undefined };
		this.#hasStdin = hasStdin;
	}

	get isRunning(): boolean {
		return this.record.exitCode === undefined;
	}

	/** Tells of the child until it has ended. Output has no back pressure, as with the real servers. */
	async follow(child: Child, limits: { outputBytes: number }, notify: (method, params?) => void) {
		const { record } = this;
		let isCapped = false;
		this.#child = child;
		if (this.#isKilled) child.kill();
		if (!this.#hasStdin) child.stdin.end();
		for (const stream of ["stdout", "stderr"]) {
			child[stream].on("data", (bytes: Buffer) => {
				if (isCapped || !this.isRunning) return;
				const kept = bytes.subarray(0, Math.max(limits.outputBytes - record.outputBytes, 0));
				record.outputBytes += kept.length;
				for (let at = 0; at < kept.length; at += EVENT_BYTES) {
					notify("process/output", { stream, chunk: kept.toString("base64", at, at + EVENT_BYTES) });
				}
				isCapped = kept.length < bytes.length;
				if (isCapped) this.kill();
			});
			child[stream].resume();
		}

		await child.exited;
		this.kill();
		this.#hasExited = true;
		const code = await Promise.race([child.closed, twoSeconds().then(() => FAILED)]);
		record.exitCode = isCapped ? FAILED : code;
		child.release();
		this.#writes.clear();
		notify("process/exited", { exitCode: record.exitCode, sandboxDenied: false });
		notify("process/closed");
	}

	/** Gives the write's status once the machine has taken the bytes. */
	async write(writeId: string, bytes: Buffer): Promise<string> {
		if (!this.#child || this.#startingWrites-- > 0) return "starting";
		if (!this.#hasStdin || this.#hasExited) return "stdinClosed";
		if (this.#writes.has(writeId)) {
			demand(this.#writes.get(writeId).equals(bytes), `writeId ${writeId} was used for other bytes`);
			return "accepted";
		}
		this.#writes.set(writeId, bytes);
		if (this.#writes.size > REMEMBERED_WRITES) this.#writes.delete(this.#writes.keys().next().value);
		const error = await new Promise((resolve) => this.#child.stdin.write(bytes, resolve));
		return error ? "stdinClosed" : "accepted";
	}

	kill(): void {
		this.#isKilled = true;
		// Later the group's id may be another's.
		if (!this.#hasExited) this.#child?.kill();
	}
}

/** In steps, so that a test that blocks the event loop does not use the time up. */
async function twoSeconds(): Promise<void> {
	for (let step = 0; step < 20; step++) await sleep(100, undefined, { ref: false });
}
