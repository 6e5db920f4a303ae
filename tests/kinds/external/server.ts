// As much of an External Sandbox server as pi-sbx uses, with the published limits: discovery, and processes
// on `/codex`. It notes each request that is outside that part or breaks the protocol.
import { once } from "node:events";
import { createServer, type IncomingMessage, STATUS_CODES } from "node:http";
import { WebSocketServer } from "ws";
import type { World } from "../../support/index.ts";
import { serve } from "../guests.ts";
import type { Machine } from "./machine.ts";
import type { Process, Started } from "./process.ts";
import { Session } from "./session.ts";

const MIB = 1024 * 1024;
const HEADERS = {
	"Content-Type": "application/json",
	"Cache-Control": "no-store",
	"X-Content-Type-Options": "nosniff",
};

/** A string is sent as a text frame as it is, and a buffer as a binary frame. */
type Outgoing = object | string | Buffer;

export interface ServerOptions {
	/** Gives what to send on `/codex` in a message's place. `undefined` changes nothing. */
	onMessage?(message): Outgoing | Outgoing[] | undefined;
	/** Is awaited before the limit of processes is checked. If it throws, the start fails. */
	onStart?(params): unknown;
	/** So many of each process's first writes get the status `starting`, and are dropped. */
	startingWrites?: number;
}

export interface Server {
	url: string;
	port: number;
	machine: Machine;
	/** A change counts at once. */
	limits: { outputBytes: number; processes: number; connections: number };
	/** What a correct client would not have sent. To meet one of `limits` is no violation. */
	violations: string[];
	/** Each HTTP request, as `METHOD /path`. */
	requests: string[];
	started: Started[];
	/** Each holds one of `limits.processes`. */
	running: Set<Process>;
	/** Destroys all sockets. */
	cut(): void;
	stop(): Promise<void>;
	/** Listens again, on the same port. */
	start(): Promise<void>;
}

export async function startServer(
	world: World,
	machine: Machine,
	options: ServerOptions = {},
): Promise<Server> {
	const codex = new WebSocketServer({ noServer: true, maxPayload: 12 * MIB });
	// Node would refuse a request with no `Host` before it is noted.
	const http = createServer({ requireHostHeader: false });
	const { port, cut } = await serve(world, http);
	const server: Server = {
		url: `http://127.0.0.1:${port}`,
		port,
		machine,
		limits: { outputBytes: 16 * MIB, processes: 16, connections: 16 },
		violations: [],
		requests: [],
		started: [],
		running: new Set(),
		cut,
		async stop() {
			const closed = once(http.close(), "close");
			cut();
			await closed;
		},
		async start() {
			await once(http.listen(port, "127.0.0.1"), "listening");
		},
	};

	/** The status to refuse a request with, if any. */
	function refusalOf(request: IncomingMessage, routes: string[]): number | undefined {
		const line = `${request.method} ${request.url}`;
		const [status, reason] = faultOf(request, routes) ?? [];
		server.requests.push(line);
		if (status) server.violations.push(`${line}: ${reason}`);
		return status;
	}

	http.on("request", (request, response) => {
		const status = refusalOf(request, ["/health", "/mounts"]) ?? 200;
		const found = request.url === "/health" ? healthOf(server) : { mounts: server.machine.mounts };
		response.writeHead(status, { ...HEADERS, ...(status === 405 && { Allow: "GET" }) });
		response.end(JSON.stringify(status === 200 ? found : { error: STATUS_CODES[status] }));
	});
	http.on("upgrade", (request, socket, head) => {
		const isFull = codex.clients.size >= server.limits.connections;
		const status = refusalOf(request, ["/codex"]) ?? (isFull && 503);
		if (status) hangUp(socket, status);
		else codex.handleUpgrade(request, socket, head, (client) => new Session(client, server, options));
	});
	codex.on("wsClientError", ({ message }, socket) => {
		server.violations.push(`a bad handshake: ${message}`);
		hangUp(socket, 400);
	});
	http.on("clientError", ({ code, message }, socket) => {
		if (code?.startsWith("HPE_")) server.violations.push(`bad HTTP: ${message}`);
		hangUp(socket, 400);
	});
	return server;
}

function faultOf({ method, url, headersDistinct }: IncomingMessage, routes: string[]) {
	const { host = [] } = headersDistinct;
	const ofBrowser = Object.keys(headersDistinct).find((name) => /^(origin$|sec-fetch-)/.test(name));
	if (!/^(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?$/i.test(host.join())) return [403, `Host is "${host}"`];
	if (ofBrowser) return [403, `it has the header ${ofBrowser}`];
	if (!routes.includes(url)) return [404, "no such route"];
	if (method !== "GET") return [405, "no such method"];
	return undefined;
}

function healthOf({ machine, running }: Server) {
	const { status = "ready", backend = "stand-in", architecture, defaultCwd, mounts } = machine;
	return {
		status,
		backend,
		architecture,
		shell: "/bin/bash",
		defaultCwd,
		activeCommands: running.size,
		mounts,
	};
}

function hangUp(socket, status: number): void {
	socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n`);
}
