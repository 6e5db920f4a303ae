/** The controller's process, and the calls and questions under way with it. */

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
	signal?: AbortSignal;
	/** Takes the reply's body as it comes, instead of in the answer. */
	onData?: (bytes: Buffer) => void;
	onSnapshot?: (text: Buffer, state: OutputState) => void;
	/** Takes the notes on what this call was refused. */
	notes?: { add(text: string): void };
}

export interface Answer {
	reply: Exclude<Reply, { kind: "failed" }>;
	body: Buffer;
}

export interface ControllerEvents {
	/** A message that answers no request. */
	message(message: Exclude<FromController, { id: number }>): void;
	/** It ended without being asked to. */
	exit(cause: string): void;
}

/** On Bun, a child's streams are not sockets, and some have neither method. */
interface Handle {
	ref?(): unknown;
	unref?(): unknown;
}

interface Pending {
	hear(message: FromController, body: Buffer): void;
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
	/** Chunks that each call has used since credit was last given. */
	readonly #used = new Map<number, number>();
	readonly #exited: Promise<void>;
	#lastId = 0;
	#stderr = "";
	#ended = false;

	constructor(executable: string, args: string[], events: ControllerEvents) {
		this.#events = events;
		// In a session of its own, so that Ctrl-Z stops no heartbeat and no client can prompt on
		// Pi's terminal; and outside the workspace, so that nothing there is found by a relative name.
		this.#child = spawn(executable, args, { cwd: "/", detached: true });
		this.#exited = new Promise((resolve) => this.#child.once("exit", () => resolve()));
		const read = frameReader((message, body) => this.#hear(message, body));
		this.#child.stdout.on("data", (bytes: Buffer) => {
			try {
				read(bytes);
				this.#giveCredit();
			} catch (error) {
				this.#die(messageOf(error));
			}
		});
		this.#child.stderr.on("data", (bytes: Buffer) => {
			this.#stderr = (this.#stderr + bytes).slice(-2000);
		});
		// A failed write is followed by `close`, which says more.
		this.#child.stdin.on("error", () => {});
		this.#child.on("error", (error) => this.#die(error.message));
		this.#child.on("close", (code, signal) => this.#die(signal ?? `exit code ${code}`));
		(this.#child.stdin as Handle).unref?.();
		this.#keepPiAlive(false);
	}

	send(message: ToController, body?: Buffer): void {
		this.#child.stdin.write(encodeFrame(message, body));
	}

	/** Sends a call once. It is rejected with the message that Pi's own tool would have thrown. */
	call(generation: number, request: Request): Promise<Answer> {
		const { tool, path, givenPath, body = NO_BYTES, signal } = request;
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
			const hear = (message: FromController, bytes: Buffer): void => {
				if (message.type === "done") finish(message.reply as Answer["reply"]);
				else if (message.type === "failed") fail(new Failure(message.kind, message.message));
				else if (message.type === "credit") upload(message.chunks);
				else {
					this.#used.set(id, (this.#used.get(id) ?? 0) + 1);
					if (message.type === "snapshot") request.onSnapshot?.(bytes, message.state);
					else if (request.onData) request.onData(bytes);
					else chunks.push(bytes);
				}
			};
			this.#child.stdin.cork();
			try {
				this.send({ type: "call", id, generation, tool, path, givenPath, bodyBytes: body.length });
				upload(WINDOW_CHUNKS);
			} finally {
				this.#child.stdin.uncork();
			}
			signal?.addEventListener("abort", cancel, { once: true });
			return { hear, fail, notes: request.notes };
		});
	}

	/** Asks something that has one answer. */
	ask<Type extends FromController["type"]>(query: Query): Promise<Message<Type>> {
		return this.#request((id, resolve, reject) => {
			this.send({ ...query, id } as ToController);
			return { hear: (message) => resolve(message as Message<Type>), fail: reject };
		});
	}

	/** The controller ends its worker, and then itself. Settles once it has. */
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
					this.#used.delete(id);
					if (this.#pending.size === 0) this.#keepPiAlive(false);
					settle(value);
				};
			this.#pending.set(id, start(id, settling(resolve), settling(reject)));
			if (this.#pending.size === 1) this.#keepPiAlive(true);
		});
	}

	/** An idle controller must not hold a finished Pi. A busy one must, until all three report its death. */
	#keepPiAlive(keep: boolean): void {
		for (const handle of [this.#child, this.#child.stdout, this.#child.stderr] as Handle[]) {
			if (keep) handle.ref?.();
			else handle.unref?.();
		}
	}

	#hear(message: FromController, body: Buffer): void {
		if (this.#ended) return;
		if (!("id" in message)) {
			const notes = message.type === "note" && this.#pending.get(message.call ?? 0)?.notes;
			if (notes) notes.add(message.text);
			else this.#events.message(message);
			return;
		}
		const pending = this.#pending.get(message.id);
		try {
			pending?.hear(message, body);
		} catch (error) {
			// A caller's own callback has failed, which is no reason to end the other calls.
			this.send({ type: "cancel", id: message.id });
			pending?.fail(new Failure("aborted", messageOf(error)));
		}
	}

	#giveCredit(): void {
		for (const [id, chunks] of this.#used) this.send({ type: "credit", id, chunks });
		this.#used.clear();
	}

	#die(how: string): void {
		if (this.#ended) return;
		const said = this.#stderr.trim();
		const cause = visibleLines(`The pi-sbx controller stopped (${how}).${said && `\n${said}`}`);
		this.#end(cause);
		this.#events.exit(cause);
	}

	#end(cause: string): void {
		this.#ended = true;
		this.#child.stdin.end();
		for (const pending of [...this.#pending.values()]) pending.fail(Failure.interrupted(cause));
	}
}
