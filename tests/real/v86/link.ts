// The host's end of agent.c: several of the guest's processes over one stream of bytes.
//
// A frame is three 32-bit numbers (a process's id, a kind, a length) and a body.
//
//   Kind             To the guest                        From the guest
//   START            user, folder, number of variables,  an error's text, or nothing
//                    variables, arguments; NUL after each
//   STDIN            bytes, or nothing for the end       the same, once the pipe has taken all the bytes
//   STDOUT, STDERR   asks for one read                   its bytes, or nothing for the end
//   KILL, RELEASE    as `Child` has them
//   EXIT                                                 the code, in one byte
import { Readable, Writable } from "node:stream";
import { finished } from "node:stream/promises";
import type { Child } from "../../kinds/external/machine.ts";

const [STDIN, STDOUT, STDERR, START, KILL, RELEASE, EXIT] = [0, 1, 2, 3, 4, 5, 6];
const HEADER_BYTES = 12;

export class Link {
	/** The agent has started. */
	readonly ready: Promise<unknown>;
	readonly #toGuest: Writable;
	/** By `ID KIND`. Each gets a body, or nothing if there will be none. */
	readonly #waiting = new Map<string, (body?: Buffer) => void>();
	#lastId = 0;
	#isLost = false;

	constructor(toGuest: Writable, fromGuest: Readable) {
		this.#toGuest = toGuest.on("error", () => {});
		this.ready = this.#next(0, START).then(succeed);
		let unread = Buffer.alloc(0);
		fromGuest.on("data", (bytes: Buffer) => {
			unread = Buffer.concat([unread, bytes]);
			while (unread.length >= HEADER_BYTES) {
				const [id, kind, length] = [0, 4, 8].map((at) => unread.readUInt32LE(at));
				if (unread.length < HEADER_BYTES + length) return;
				this.#settle(`${id} ${kind}`, unread.subarray(HEADER_BYTES, HEADER_BYTES + length));
				unread = unread.subarray(HEADER_BYTES + length);
			}
		});
		fromGuest.on("close", () => {
			this.#isLost = true;
			for (const key of this.#waiting.keys()) this.#settle(key);
		});
	}

	async spawn(user: number, argv: string[], { cwd, env }): Promise<Child> {
		const id = ++this.#lastId;
		let isReleased = false;
		const tell = (kind: number, body = Buffer.alloc(0)) => {
			const header = new Uint32Array([id, kind, body.length]);
			if (!isReleased) this.#toGuest.write(Buffer.concat([Buffer.from(header.buffer), body]));
		};
		const ask = async (kind: number, body?: Buffer) => {
			tell(kind, body);
			return isReleased ? undefined : this.#next(id, kind);
		};

		const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
		const words = [user, cwd, variables.length, ...variables, ...argv];
		const exited = this.#next(id, EXIT).then((body) => body?.[0] ?? 125);
		succeed(await ask(START, Buffer.from(`${words.join("\0")}\0`)));

		const stdin = new Writable({
			write: (bytes, _, done) =>
				bytes.length > 0 ? ask(STDIN, bytes).then(succeed).then(done, done) : done(),
			final: (done) => done(tell(STDIN)),
		}).on("error", () => {});
		const [stdout, stderr] = [STDOUT, STDERR].map((kind) => {
			const read = () => ask(kind).then((bytes) => stream.push(bytes?.length ? bytes : null));
			const stream = new Readable({ read });
			return stream;
		});
		const closed = Promise.all([finished(stdout), finished(stderr)]).then(() => exited);
		const release = () => {
			tell(RELEASE);
			isReleased = true;
			for (const kind of [STDIN, STDOUT, STDERR, EXIT]) this.#settle(`${id} ${kind}`);
		};
		return { stdin, stdout, stderr, exited, closed, kill: () => tell(KILL), release };
	}

	#next(id: number, kind: number): Promise<Buffer | undefined> {
		return new Promise((resolve) =>
			this.#isLost ? resolve(undefined) : this.#waiting.set(`${id} ${kind}`, resolve),
		);
	}

	#settle(key: string, body?: Buffer): void {
		this.#waiting.get(key)?.(body);
		this.#waiting.delete(key);
	}
}

function succeed(answer?: Buffer): void {
	if (answer?.length !== 0) throw new Error(String(answer ?? "the guest gave no answer"));
}
