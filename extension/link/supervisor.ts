/** Starts the controller on demand, and keeps at most one running. */

import { setImmediate } from "node:timers/promises";
import { LINK_VERSION } from "../generated.ts";
import { findController, PACKAGE_DIR } from "./binaries.ts";
import { Controller, type ControllerEvents } from "./controller.ts";

export interface ControllerOptions {
	cwd: string;
	agentDir: string;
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

	/** Returns the arguments that name Pi's directories. */
	directoryArguments(): string[] {
		const { cwd, agentDir, sandboxCwd } = this.#options;
		const args = [`--cwd=${cwd}`, `--agent-dir=${agentDir}`];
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
			...this.directoryArguments(),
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
