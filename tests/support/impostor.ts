// A script that poses as the worker, and the frames for it to send. It spells the wire format out by
// itself, so that it can say what the product's encoder cannot.
import { execFileSync } from "node:child_process";
import type { Files } from "./files.ts";
import { worker } from "./host.ts";

type Field = number | string | Buffer;

/** bincode's forms: a number of variable width, and text or bytes after their length. */
function encode(field: Field): Buffer {
	if (typeof field !== "number") return Buffer.concat([encode(Buffer.byteLength(field)), Buffer.from(field)]);
	if (field < 251) return Buffer.of(field);
	const wide = Buffer.alloc(9, 253);
	wide.writeBigUInt64LE(BigInt(field), 1);
	return wide;
}

export function frame(...fields: Field[]): Buffer {
	const framed = Buffer.concat([Buffer.alloc(4), ...fields.map(encode)]);
	framed.writeUInt32LE(framed.length - 4);
	return framed;
}

export const ready = (home = "/") => frame(1, 0, 0, "boot", home, "/", "/worker");
export const notReady = (reason: string) => frame(2, reason);
export const data = (id: number, bytes: Field) => frame(3, id, bytes);
/** A command's tail, with the path of its saved output if there is one. */
export const snapshot = (id: number, text: Field, saved?: string) =>
	frame(4, id, text, 0, ...(saved ? [1, 0, saved] : [0]));
export const credit = (id: number, chunks: number) => frame(5, id, chunks);
export const textDone = (id: number) => frame(6, id, 1, 0, 0, 0);
export const listingDone = (id: number) => frame(6, id, 3);
export const pong = frame(7);

/** The kinds of frame that the controller sends. */
const OPEN = 0;
export const CALL = 1;
export const CREDIT = 3;
const PING = 5;
const CLOSE = 6;

export interface Act {
	/** Sent once the channel is open. Default: that it is ready. */
	opening?: Buffer;
	/** Sent once the first call has come. */
	answer?: Buffer[];
	/** Shell that runs after that. `next KIND` waits for such a frame, and `/act/more` holds `more`. */
	afterwards?: string;
	more?: Buffer;
}

/** The files that put an impostor on the image's PATH. Writing them again changes the next one. */
export function impostor({ opening = ready(), answer = [], afterwards = "", more }: Act): Files {
	const version = execFileSync(worker, ["--version"], { encoding: "utf8" }).trim();
	const script = `#!/bin/sh
[ "$1" = --version ] && exec echo '${version}'
next() {
	while length=$(od -An -tu4 -N4) && [ -n "$length" ] || exit; do
		set -- "$1" $(od -An -tu1 -N$((length)))
		[ "$1" = "$2" ] && return
		# It stays alive until its call, however long a loaded machine takes to send that.
		[ "$1 $2" = "${CALL} ${PING}" ] && cat /act/pong
	done
}
echo '@@pi-sbx hello ${/protocol (\d+)/.exec(version)?.[1]} impostor'
next ${OPEN}
cat /act/opening
next ${CALL}
cat /act/answer
${afterwards}
next ${CLOSE}
`;
	return {
		"/usr/local/bin/pi-sbx-worker": script,
		"/act/opening": opening,
		"/act/pong": pong,
		"/act/answer": Buffer.concat(answer),
		"/act/more": more ?? "",
	};
}
