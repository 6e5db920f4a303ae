/** One controller process, and the requests that are open with it. */

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import {
	BODY_BYTES,
	CHUNK_BYTES,
	type FromController,
	type OutputState,
	type Reply,
	type ToController,
	type Tool,
	WINDOW_CHUNKS,
} from "../generated.ts";
import { messageOf, visibleLines } from "../text.ts";
import { Failure } from "./failure.ts";
import { encodeFrame, frameReader, NO_BYTES } from "./frames.ts";

export type Message<Type> = Extract<FromController, { type: Type }>;
type WithoutId<Asked> = Asked extends { id: number } ? Omit<Asked, "id"> : never;
/** A request that has one answer. */
export type Query = WithoutId<ToController>;

export interface Request {
	tool: Tool;
	path: string;
	givenPath: string;
	body?: Buffer;
	/** Whether the kernel is to keep a command from changing files. */
	isReadOnly?: boolean;
	signal?: AbortSignal;
	/** Receives the reply's body in chunks. The answer's body is then empty. */
	onData?: (bytes: Buffer) => void;
	onSnapshot?: (text: Buffer, state: OutputState) => void;
	/** Receives the notes that explain what the sandbox refused this call. */
	notes?: { add(text: string): void; allow?: string };
}

export interface Answer {
	reply: Exclude<Reply, { kind: "failed" }>;
	body: Buffer;
}

export interface ControllerEvents {
	/** Reports a message that answers no request. */
	message(message: Exclude<FromController, { id: number }>): void;
	/** Reports that the controller ended unexpectedly. */
	exit(cause: string): void;
}

/** Something that keeps the event loop alive. On Bun, some of a child's streams have neither method. */
interface Handle {
	ref?(): unknown;
	unref?(): unknown;
}

interface Pending {
	onMessage(message: FromController, body: Buffer): void;
	fail(error: Error): void;
	notes?: Request["notes"];
}

export function controllerEnded(): Failure {
	return Failure.notRun("the pi-sbx controller has ended.");
}

export class Controller {
	readonly #child: ChildProcessWithoutNullStreams;
	readonly #events: ControllerEvents;
	readonly #pending = new Map<number, Pending>();
	/** The chunks that each call has received since it last gave credit. */
	readonly #receivedChunks = new Map<number, number>();
	readonly #exited: Promise<void>;
	#lastId = 0;
	#stderr = "";
	#ended = false;

	constructor(executable: string, args: string[], events: ControllerEvents) {
		this.#events = events;
		// The controller is detached, so that Ctrl-Z stops no heartbeat and no client can prompt on Pi's
		// terminal. It runs in `/`, so that no relative path finds a file in the workspace.
		this.#child = spawn(executable, args, { cwd: "/", detached: true });
		this.#exited = new Promise((resolve) => this.#child.once("exit", () => resolve()));
		const read = frameReader((message, body) => this.#onMessage(message, body));
		this.#child.stdout.on("data", (bytes: Buffer) => {
			try {
				read(bytes);
				this.#giveCredit();
			} catch (error) {
				this.#onCrash(messageOf(error));
			}
		});
		this.#child.stderr.on("data", (bytes: Buffer) => {
			this.#stderr = (this.#stderr + bytes).slice(-2000);
		});
		// A failed write is followed by `close`, which has the real cause.
		this.#child.stdin.on("error", () => {});
		this.#child.on("error", (error) => this.#onCrash(error.message));
		this.#child.on("close", (code, signal) => this.#onCrash(signal ?? `exit code ${code}`));
		(this.#child.stdin as Handle).unref?.();
		this.#keepPiAlive(false);
	}

	send(message: ToController, body?: Buffer): void {
		this.#child.stdin.write(encodeFrame(message, body));
	}

	/** Sends a call once. It rejects with a `Failure` whose message Pi's own tool would have thrown. */
	call(generation: number, request: Request): Promise<Answer> {
		const { tool, path, givenPath, body = NO_BYTES, isReadOnly, signal } = request;
		return this.#request<Answer>((id, resolve, reject) => {
			if (body.length > BODY_BYTES) {
				throw Failure.notRun(`its text is over the limit of ${BODY_BYTES >> 20} MiB; split it up.`);
			}
			const chunks: Buffer[] = [];
			let sent = 0;
			const upload = (credit: number): void => {
				for (let left = credit; left > 0 && sent < body.length; left--, sent += CHUNK_BYTES) {
					this.send({ type: "data", id }, body.subarray(sent, sent + CHUNK_BYTES));
				}
			};
			const cancel = (): void => this.send({ type: "cancel", id });
			const fail = (error: Error): void => {
				signal?.removeEventListener("abort", cancel);
				reject(error);
			};
			const finish = (reply: Answer["reply"]): void => {
				signal?.removeEventListener("abort", cancel);
				resolve({ reply, body: chunks.length === 1 ? chunks[0] : Buffer.concat(chunks) });
			};
			const onMessage = (message: FromController, bytes: Buffer): void => {
				if (message.type === "done") finish(message.reply as Answer["reply"]);
				else if (message.type === "failed") fail(new Failure(message.kind, message.message));
				else if (message.type === "credit") upload(message.chunks);
				else {
					this.#receivedChunks.set(id, (this.#receivedChunks.get(id) ?? 0) + 1);
					if (message.type === "snapshot") request.onSnapshot?.(bytes, message.state);
					else if (request.onData) request.onData(bytes);
					else chunks.push(bytes);
				}
			};
			this.#child.stdin.cork();
			try {
				this.send({
					type: "call",
					id,
					generation,
					tool,
					path,
					givenPath,
					bodyBytes: body.length,
					isReadOnly,
				});
				upload(WINDOW_CHUNKS);
			} finally {
				this.#child.stdin.uncork();
			}
			signal?.addEventListener("abort", cancel, { once: true });
			return { onMessage, fail, notes: request.notes };
		});
	}

	/** Sends a request and returns its one answer. */
	ask<Type extends FromController["type"]>(query: Query): Promise<Message<Type>> {
		return this.#request((id, resolve, reject) => {
			this.send({ ...query, id } as ToController);
			return { onMessage: (message) => resolve(message as Message<Type>), fail: reject };
		});
	}

	/** Makes the controller end its worker and exit. Resolves once it has exited. */
	close(): Promise<void> {
		this.#end("The session ended.");
		return this.#exited;
	}

	#request<T>(
		start: (id: number, resolve: (value: T) => void, reject: (error: Error) => void) => Pending,
	): Promise<T> {
		return new Promise((resolve, reject) => {
			if (this.#ended) throw controllerEnded();
			const id = ++this.#lastId;
			const settling =
				<V>(settle: (value: V) => void) =>
				(value: V): void => {
					this.#pending.delete(id);
					this.#receivedChunks.delete(id);
					if (this.#pending.size === 0) this.#keepPiAlive(false);
					settle(value);
				};
			this.#pending.set(id, start(id, settling(resolve), settling(reject)));
			if (this.#pending.size === 1) this.#keepPiAlive(true);
		});
	}

	/**
	 * Sets whether the controller keeps Node running. While a request is open it must, or Pi could exit
	 * before it learns of a crash. An idle controller must let a finished Pi exit.
	 */
	#keepPiAlive(keep: boolean): void {
		for (const handle of [this.#child, this.#child.stdout, this.#child.stderr] as Handle[]) {
			if (keep) handle.ref?.();
			else handle.unref?.();
		}
	}

	#onMessage(message: FromController, body: Buffer): void {
		if (this.#ended) return;
		if (!("id" in message)) {
			const notes = "call" in message ? this.#pending.get(message.call ?? 0)?.notes : undefined;
			if (notes && message.type === "note") notes.add(message.text);
			else if (notes && message.type === "notAllowed") notes.allow = message.arguments;
			else this.#events.message(message);
			return;
		}
		const pending = this.#pending.get(message.id);
		try {
			pending?.onMessage(message, body);
		} catch (error) {
			// A caller's callback threw. Only its own call is cancelled.
			this.send({ type: "cancel", id: message.id });
			pending?.fail(new Failure("aborted", messageOf(error)));
		}
	}

	#giveCredit(): void {
		for (const [id, chunks] of this.#receivedChunks) this.send({ type: "credit", id, chunks });
		this.#receivedChunks.clear();
	}

	#onCrash(reason: string): void {
		if (this.#ended) return;
		const stderr = this.#stderr.trim();
		const cause = visibleLines(`The pi-sbx controller stopped (${reason}).${stderr && `\n${stderr}`}`);
		this.#end(cause);
		this.#events.exit(cause);
	}

	#end(cause: string): void {
		this.#ended = true;
		this.#child.stdin.end();
		for (const pending of [...this.#pending.values()]) pending.fail(Failure.interrupted(cause));
	}
}
