// Pi's process and its JSON lines.
import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { signal } from "./processes.ts";
import { DEADLINE_MS, until } from "./wait.ts";

// biome-ignore lint/suspicious/noExplicitAny: tests look freely into Pi's records.
export type PiRecord = Record<string, any>;

export class Rpc {
	/** All that Pi has printed, in order. */
	readonly records: PiRecord[] = [];
	readonly process: ChildProcessWithoutNullStreams;
	stderr = "";
	#ended = false;
	#lastId = 0;
	readonly #watchers = new Set<() => void>();

	constructor([program, ...args]: string[], cwd: string, env: NodeJS.ProcessEnv) {
		this.process = spawn(program, args, { cwd, env, detached: true });
		this.process.stdin.on("error", () => {});
		this.process.stderr.setEncoding("utf8").on("data", (text) => {
			this.stderr += text;
		});
		let unfinished = "";
		this.process.stdout.setEncoding("utf8").on("data", (text: string) => {
			// Not readline, which also splits at U+2028.
			const lines = text.split("\n");
			lines[0] = unfinished + lines[0];
			unfinished = lines.pop() ?? "";
			for (const line of lines) this.records.push(JSON.parse(line));
			for (const watcher of this.#watchers) watcher();
		});
		this.process.on("close", () => {
			this.#ended = true;
			for (const watcher of this.#watchers) watcher();
		});
	}

	write(record: PiRecord): void {
		this.process.stdin.write(`${JSON.stringify(record)}\n`);
	}

	/** Sends any RPC command and returns Pi's response, successful or not. */
	send(command: PiRecord): Promise<PiRecord> {
		const id = `request-${++this.#lastId}`;
		this.write({ ...command, id });
		const isResponse = (record: PiRecord) => record.type === "response" && record.id === id;
		return this.untilRecord(isResponse, this.records.length, `the response to ${command.type}`);
	}

	/** Sends a command that has to succeed, and returns its data. */
	async request(command: PiRecord): Promise<PiRecord> {
		const response = await this.send(command);
		if (!response.success) throw new Error(`Pi refused ${command.type}: ${response.error}`);
		return response.data;
	}

	/** The first record from index `from` on that fits, now or later. */
	untilRecord(fits: (record: PiRecord) => unknown, from = 0, what = String(fits)): Promise<PiRecord> {
		let next = from;
		return this.watch(() => {
			for (; next < this.records.length; next++) if (fits(this.records[next])) return this.records[next];
		}, what);
	}

	/** Tries `probe` now and after each output, until it gives something. Fails at once if Pi exits. */
	watch<T>(probe: () => T, what: string): Promise<NonNullable<T>> {
		return new Promise((resolve, reject) => {
			const stop = () => {
				clearTimeout(timer);
				this.#watchers.delete(watcher);
			};
			const fail = (reason: string) => {
				stop();
				reject(new Error(`${reason} waiting for ${what}.\n${this.#recentHistory()}`));
			};
			const watcher = () => {
				const found = probe();
				if (found) {
					stop();
					resolve(found);
				} else if (this.#ended) fail("Pi exited while the test was");
			};
			const timer = setTimeout(fail, DEADLINE_MS, "Gave up");
			this.#watchers.add(watcher);
			watcher();
		});
	}

	/** Quits as a client does, by closing stdin, and waits for the exit. */
	async close(): Promise<void> {
		this.process.stdin.end();
		await this.#exit();
	}

	/** Signals Pi alone, and waits for its exit. */
	async kill(name: NodeJS.Signals = "SIGKILL"): Promise<void> {
		this.process.kill(name);
		await this.#exit();
	}

	/** Ends Pi's whole process group, for cleaning up. */
	async destroy(): Promise<void> {
		if (this.process.pid && !this.#hasExited()) signal(-this.process.pid);
		await this.#exit();
	}

	#hasExited(): boolean {
		return this.process.exitCode !== null || this.process.signalCode !== null;
	}

	#exit(): Promise<boolean> {
		return until(() => this.#hasExited(), "Pi to exit");
	}

	#recentHistory(): string {
		const telling = this.records.filter(({ type }) => /^(extension_|tool_execution_end)/.test(type));
		const lines = telling.slice(-12).map(({ id: _, ...record }) => JSON.stringify(record).slice(0, 600));
		return [...lines, this.stderr.slice(-2000)].join("\n");
	}
}
