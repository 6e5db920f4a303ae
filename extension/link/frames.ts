/** The frames between the extension and the controller: two lengths, a JSON header, a raw body. */

import { type FromController, HEADER_BYTES, type ToController } from "../generated.ts";
import { Failure } from "./failure.ts";

const PREFIX_BYTES = 8;
export const NO_BYTES: Buffer = Buffer.alloc(0);

export function encodeFrame(message: ToController, body: Buffer = NO_BYTES): Buffer {
	let header = JSON.stringify(message);
	// Lone surrogates become U+FFFD, as in Pi's own tools. Rust would refuse them.
	if (header.includes("\\ud")) {
		header = JSON.stringify(message, (_, value) =>
			typeof value === "string" ? value.toWellFormed() : value,
		);
	}
	const headerBytes = Buffer.byteLength(header);
	if (headerBytes > HEADER_BYTES) {
		throw Failure.notRun(`its parameters are over the limit of ${HEADER_BYTES >> 20} MiB; split it up.`);
	}
	const frame = Buffer.allocUnsafe(PREFIX_BYTES + headerBytes + body.length);
	frame.writeUInt32LE(headerBytes, 0);
	frame.writeUInt32LE(body.length, 4);
	frame.write(header, PREFIX_BYTES);
	body.copy(frame, PREFIX_BYTES + headerBytes);
	return frame;
}

/** Returns a function that takes the stream's bytes and calls `onFrame` for each whole frame. */
export function frameReader(
	onFrame: (message: FromController, body: Buffer) => void,
): (bytes: Buffer) => void {
	let unread = NO_BYTES;
	return (bytes) => {
		unread = unread.length > 0 ? Buffer.concat([unread, bytes]) : bytes;
		while (unread.length >= PREFIX_BYTES) {
			const bodyStart = PREFIX_BYTES + unread.readUInt32LE(0);
			const end = bodyStart + unread.readUInt32LE(4);
			if (end > 16 * HEADER_BYTES) throw new Error("it sent something that is not a frame");
			if (unread.length < end) return;
			const frame = unread;
			unread = unread.subarray(end);
			onFrame(JSON.parse(frame.toString("utf8", PREFIX_BYTES, bodyStart)), frame.subarray(bodyStart, end));
		}
	};
}
