// Ports of the host's loopback, and those that lead into a sandbox.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { text } from "node:stream/consumers";
import type { Pi } from "./pi.ts";

/** A port on which nothing listens now. */
export async function freePort(): Promise<number> {
	const server = createServer();
	await once(server.listen(0, "127.0.0.1"), "listening");
	const { port } = server.address();
	await once(server.close(), "close");
	return port;
}

/** Returns the host's port. */
export async function forward(pi: Pi, port: number): Promise<number> {
	await pi.command(`/sbx forward ${port} 0`);
	const { message } = pi.notices.at(-1);
	const route = /^http:\/\/127\.0\.0\.1:(\d+) leads to/.exec(message);
	if (!route) throw new Error(message);
	return Number(route[1]);
}

/** Sends all, ends that direction, and returns all that comes back. */
export function exchange(port: number, sent: string): Promise<string> {
	return text(connect(port, "127.0.0.1").end(sent));
}
