/** Finds the controller's program, and has at most one running. */

import { setImmediate } from "node:timers/promises";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { findController, PACKAGE_DIR } from "./binaries.ts";
import { Controller, type ControllerEvents } from "./controller.ts";
import { LINK_VERSION } from "./generated.ts";
import type { Options } from "./options.ts";

interface Events extends ControllerEvents {
	/** How far the first build has come. */
	progress(text: string): void;
	/** A controller runs now, and has no selection yet. */
	started(): void;
}

export class Supervisor {
	running?: Controller;
	#starting?: Promise<Controller>;
	#finding?: Promise<string>;
	readonly #cwd: string;
	readonly #options: Options;
	readonly #closed: AbortSignal;
	readonly #events: Events;

	constructor(cwd: string, options: Options, closed: AbortSignal, events: Events) {
		this.#cwd = cwd;
		this.#options = options;
		this.#closed = closed;
		this.#events = events;
		closed.addEventListener("abort", () => {
			void this.running?.close();
			this.running = undefined;
		});
	}

	/** The controller, started if need be. */
	controller(): Promise<Controller> {
		this.#starting ??= this.#start().catch((error: unknown) => {
			this.#starting = undefined;
			throw error;
		});
		return this.#starting;
	}

	executable(): Promise<string> {
		if (this.#options.obstacle) return Promise.reject(new Error(this.#options.obstacle));
		// All who ask during a build wait for that one.
		this.#finding ??= findController(this.#events.progress, this.#closed).finally(() => {
			this.#finding = undefined;
		});
		return this.#finding;
	}

	/** The arguments that tell the controller where Pi stands. */
	placeArguments(): string[] {
		const { sandboxCwd } = this.#options;
		const place = [`--cwd=${this.#cwd}`, `--agent-dir=${getAgentDir()}`];
		return sandboxCwd === undefined ? place : [...place, `--sbx-cwd=${sandboxCwd}`];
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
			...this.placeArguments(),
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
