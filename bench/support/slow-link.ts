// A TCP link with a rate and a delay, the same each way.
import { connect, createServer, type Socket } from "node:net";
import { serve } from "../../tests/kinds/guests.ts";
import type { World } from "../../tests/support/index.ts";

interface Link {
	bytesPerSecond: number;
	delayMs: number;
}

/** Returns a port that leads to `port` over the link. */
export async function slowLink(world: World, port: number, link: Link): Promise<number> {
	const server = createServer({ noDelay: true }, (near) => {
		const far = connect({ port, host: "127.0.0.1", noDelay: true }).on("error", () => {});
		carry(near, far, link);
		carry(far, near, link);
	});
	return (await serve(world, server)).port;
}

function carry(from: Socket, to: Socket, { bytesPerSecond, delayMs }: Link): void {
	let busyUntil = 0;
	let delivered = Promise.resolve();
	const send = (bytes: number, deliver: () => unknown): void => {
		busyUntil = Math.max(busyUntil, performance.now()) + (bytes / bytesPerSecond) * 1000;
		const due = new Promise((resolve) => setTimeout(resolve, busyUntil + delayMs - performance.now()));
		delivered = delivered.then(() => due).then(() => void deliver());
	};
	from.on("data", (bytes) => send(bytes.length, () => to.write(bytes)));
	from.on("close", () => send(0, () => to.destroy()));
}
