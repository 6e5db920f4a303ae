/** Starts the controller on demand, and keeps at most one running. */

import { setImmediate, setTimeout as sleep } from "node:timers/promises";
import { type FromController, LINK_VERSION } from "../generated.ts";
import { findController, PACKAGE_DIR } from "./binaries.ts";
import {
	type Answer,
	Controller,
	type ControllerEvents,
	controllerEnded,
	type Message,
	type Query,
	type Request,
} from "./controller.ts";

/** How long `disconnect` waits. It is above the time that the controller gives a worker to end its commands. */
const CLOSE_TIMEOUT_MS = 5000;

export interface ControllerOptions {
	cwd: string;
	agentDir: string;
	/** What the audit log calls this session. */
	sessionId: string;
	sessionFile?: string;
	strict: boolean;
	sandboxCwd?: string;
	waitSeconds?: number;
	/** Why no controller may start, such as an unsupported platform or a bad flag. */
	startupError?: string;
}

interface Events extends ControllerEvents {
	/** Reports the first build's progress. */
	progress(text: string): void;
	/** Reports a new controller, which has no selection yet. */
	started(): void;
}

export class Supervisor {
	running?: Controller;
	#starting?: Promise<Controller>;
	#finding?: Promise<string>;
	readonly #options: ControllerOptions;
	readonly #closed: AbortSignal;
	readonly #events: Events;

	constructor(options: ControllerOptions, closed: AbortSignal, events: Events) {
		this.#options = options;
		this.#closed = closed;
		this.#events = events;
		closed.addEventListener("abort", () => {
			void this.running?.close();
			this.running = undefined;
		});
	}

	/** Returns the controller, and starts it if none is running. */
	controller(): Promise<Controller> {
		this.#starting ??= this.#start().catch((error: unknown) => {
			this.#starting = undefined;
			throw error;
		});
		return this.#starting;
	}

	/** Asks the controller, and starts it first if none is running. */
	async ask<Type extends FromController["type"]>(query: Query): Promise<Message<Type>> {
		return (await this.controller()).ask<Type>(query);
	}

	/** Sends a call to the running controller. It never starts one. */
	call(generation: number, request: Request): Promise<Answer> {
		return this.running?.call(generation, request) ?? Promise.reject(controllerEnded());
	}

	/** Ends the worker and its commands ahead of the session's end, and waits for that. */
	async disconnect({ killJobs }: { killJobs: boolean }): Promise<void> {
		const controller = this.running;
		if (!controller) return;
		if (killJobs) controller.send({ type: "killJobs" });
		const timeout = new AbortController();
		await Promise.race([controller.close(), sleep(CLOSE_TIMEOUT_MS, undefined, { signal: timeout.signal })]);
		timeout.abort();
	}

	executable(): Promise<string> {
		if (this.#options.startupError) return Promise.reject(new Error(this.#options.startupError));
		// Concurrent callers share one build.
		this.#finding ??= findController(this.#options.agentDir, this.#events.progress, this.#closed).finally(
			() => {
				this.#finding = undefined;
			},
		);
		return this.#finding;
	}

	/** Returns the arguments that name Pi's directories and its session. */
	locationArguments(): string[] {
		const { cwd, agentDir, sessionId, sandboxCwd } = this.#options;
		const args = [`--cwd=${cwd}`, `--agent-dir=${agentDir}`, `--audit-session=${sessionId}`];
		return sandboxCwd === undefined ? args : [...args, `--sbx-cwd=${sandboxCwd}`];
	}

	async #start(): Promise<Controller> {
		const executable = await this.executable();
		// Forking Node blocks it for some 10 ms, so Pi finishes its own start first.
		await setImmediate();
		this.#closed.throwIfAborted();
		const args = [
			"serve",
			`--link-version=${LINK_VERSION}`,
			`--package-dir=${PACKAGE_DIR}`,
			`--wait-seconds=${Math.ceil(this.#options.waitSeconds ?? 0)}`,
			...(this.#options.sessionFile === undefined ? [] : [`--session-file=${this.#options.sessionFile}`]),
			...(this.#options.strict ? ["--strict"] : []),
			...this.locationArguments(),
		];
		this.running = new Controller(executable, args, {
			message: this.#events.message,
			exit: (cause) => {
				this.running = this.#starting = undefined;
				this.#events.exit(cause);
			},
		});
		this.#events.started();
		return this.running;
	}
}
