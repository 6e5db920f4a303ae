// One connection to `/codex`: envelopes, initialisation, and the process methods.
import { randomUUID } from "node:crypto";
import type { WebSocket } from "ws";
import { environmentOf } from "./environment.ts";
import {
	checkStart,
	chunkIn,
	demand,
	FAILURE,
	INVALID_ENVELOPE,
	isObject,
	NO_SUCH_METHOD,
	NOT_INITIALISED,
	nameIn,
	pathOf,
	Violation,
} from "./parameters.ts";
import { Process } from "./process.ts";
import type { Server, ServerOptions } from "./server.ts";

const INITIALISATION_MS = 10_000;
const PENDING_REQUESTS = 32;
const HANDLES = 128;
const UNREAD_BYTES = 12 * 1024 * 1024;

export class Session {
	readonly #socket: WebSocket;
	readonly #server: Server;
	readonly #options: ServerOptions;
	readonly #handles = new Map<string, Process>();
	readonly #usedIds = new Set<string>();
	readonly #deadline = setTimeout(() => this.#hangUp("no initialisation within 10 s"), INITIALISATION_MS);
	#stage: "new" | "greeted" | "ready" = "new";
	#pending = 0;

	constructor(socket: WebSocket, server: Server, options: ServerOptions) {
		this.#socket = socket;
		this.#server = server;
		this.#options = options;
		socket.on("message", (bytes: Buffer, isBinary: boolean) => this.#receive(bytes, isBinary));
		socket.on("error", ({ code, message }) => code?.startsWith("WS_ERR_") && this.#hangUp(message));
		socket.on("close", () => this.#end());
	}

	get #isOpen(): boolean {
		return this.#socket.readyState === this.#socket.OPEN;
	}

	async #receive(bytes: Buffer, isBinary: boolean): Promise<void> {
		if (!this.#isOpen) return;
		const { id, method, params } = (!isBinary && envelopeOf(bytes)) || {};
		if (!method) return this.#hangUp(`a bad envelope: ${bytes.subarray(0, 200)}`);
		if (id === undefined) return this.#notice(method);
		if (++this.#pending > PENDING_REQUESTS) return this.#hangUp("over 32 requests are pending");
		try {
			await this.#answer(method, params ?? {}, (result) => this.#send({ id, result }));
		} catch (error) {
			const isViolation = error instanceof Violation;
			if (isViolation) this.#server.violations.push(`${method}: ${error.message}`);
			this.#send({ id, error: { code: isViolation ? error.code : FAILURE, message: error.message } });
		}
		this.#pending--;
	}

	#notice(method: string): void {
		if (method === "initialized" && this.#stage === "greeted") {
			this.#stage = "ready";
			clearTimeout(this.#deadline);
		} else {
			this.#hangUp(`an unexpected notification: ${method}`);
		}
	}

	async #answer(method: string, params, reply: (result: object) => void): Promise<void> {
		if (method === "initialize") return reply(this.#initialize(params));
		demand(this.#stage === "ready", "the session is not initialised", NOT_INITIALISED);
		if (method === "process/start") return this.#start(params, reply);
		demand(["process/write", "process/terminate"].includes(method), "no such method", NO_SUCH_METHOD);
		const process = this.#handles.get(nameIn(params, "processId"));
		if (method === "process/write") {
			const [writeId, bytes] = [nameIn(params, "writeId"), chunkIn(params)];
			return reply({ status: (await process?.write(writeId, bytes)) ?? "unknownProcess" });
		}
		process?.kill();
		reply({ running: process?.isRunning ?? false });
	}

	#initialize(params) {
		demand(this.#stage === "new", "the session is initialised already", INVALID_ENVELOPE);
		demand(params.resumeSessionId == null, "a session cannot be resumed");
		nameIn(params, "clientName");
		this.#stage = "greeted";
		const environmentInfo = { shell: { name: "bash", path: "/bin/bash" }, platformOs: "linux" };
		return { sessionId: randomUUID(), environmentInfo };
	}

	async #start(params, reply: (result: object) => void): Promise<void> {
		const { processId, argv, pipeStdin } = params;
		checkStart(params);
		demand(!this.#usedIds.has(processId), `processId ${processId} is not new`);
		this.#usedIds.add(processId);
		await this.#options.onStart?.(params);
		if (!this.#isOpen) return;

		const { machine, limits, running, started } = this.#server;
		if (running.size >= limits.processes) throw new Error("too many commands are running");
		this.#makeRoom();
		const [cwd, env] = [pathOf(params.cwd), environmentOf(params, machine.env)];
		const process = new Process({ argv, cwd, env }, pipeStdin, this.#options.startingWrites);
		this.#handles.set(processId, process);
		running.add(process);
		const child = await machine.spawn(argv, { cwd, env }).catch((error) => {
			this.#handles.delete(processId);
			running.delete(process);
			throw error;
		});
		started.push(process.record);
		reply({ processId, sandboxType: "none" });

		let seq = 0;
		process.follow(child, limits, (method, fields) => {
			if (method === "process/exited") running.delete(process);
			this.#send({ method, params: { processId, seq: ++seq, ...fields } });
		});
	}

	#makeRoom(): void {
		if (this.#handles.size < HANDLES) return;
		const [oldestEnded] = [...this.#handles].find(([, { isRunning }]) => !isRunning) ?? [];
		if (!this.#handles.delete(oldestEnded)) throw new Error("too many process handles");
	}

	#send(message: object): void {
		if (!this.#isOpen) return;
		for (const each of [this.#options.onMessage?.(message) ?? message].flat()) {
			this.#socket.send(typeof each === "string" || Buffer.isBuffer(each) ? each : JSON.stringify(each));
		}
		if (this.#socket.bufferedAmount > UNREAD_BYTES) this.#socket.terminate();
	}

	#hangUp(violation: string): void {
		this.#server.violations.push(violation);
		this.#socket.close(1008);
		this.#end();
	}

	#end(): void {
		clearTimeout(this.#deadline);
		for (const process of this.#handles.values()) process.kill();
	}
}

function envelopeOf(bytes: Buffer) {
	try {
		const { id, method, params } = JSON.parse(bytes.toString());
		const isId = id === undefined || Number.isSafeInteger(id) || (typeof id === "string" && id.length <= 256);
		return isId && typeof method === "string" && isObject(params ?? {}) && { id, method, params };
	} catch {
		return false;
	}
}
