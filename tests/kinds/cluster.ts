// As much of a Kubernetes API server as the real kubectl needs for `get pod` and `exec`.
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { Duplex } from "node:stream";
import { constants, deflateRawSync } from "node:zlib";
import { kubeconfig } from "../support/clients.ts";
import type { World } from "../support/index.ts";
import { exitCodeOf, type Guest, serve } from "./guests.ts";

export interface Pod {
	/** Default: `mine`, which is the context's. */
	namespace?: string;
	name: string;
	/** The first is the default. */
	containers: Record<string, Guest>;
	/** Default: `Running`. */
	phase?: string;
	/** Each container's. Default: that it runs. */
	status?: { state: object; lastState?: object };
	/** Each container's limit, which is only listed. */
	memory?: string;
}

const DISCOVERY = {
	"/version": { major: "1", minor: "32", gitVersion: "v1.32.0" },
	"/api": { kind: "APIVersions", versions: ["v1"] },
	"/apis": { kind: "APIGroupList", apiVersion: "v1", groups: [] },
	"/api/v1": {
		kind: "APIResourceList",
		groupVersion: "v1",
		resources: [{ name: "pods", singularName: "pod", namespaced: true, kind: "Pod", verbs: ["get"] }],
	},
};

/** It becomes the world's only context. Its user may look into the namespaces that have pods, and no other. */
export async function startCluster(world: World, pods: Pod[]) {
	/** The query of each exec, with its pod. */
	const execs: { pod: Pod; query: URLSearchParams }[] = [];
	const locate = (target: string) => {
		const { pathname, searchParams } = new URL(target, "http://cluster");
		const [, namespace, name] = pathname.match(/^\/api\/v1\/namespaces\/([^/]+)\/pods\/([^/]+)/) ?? [];
		const neighbours = pods.filter((pod) => (pod.namespace ?? "mine") === namespace);
		const forbidden = namespace && namespace !== "mine" && neighbours.length === 0;
		return { pathname, query: searchParams, forbidden, pod: neighbours.find((pod) => pod.name === name) };
	};

	const server = createServer((request, response) => {
		const { pathname, pod, forbidden } = locate(request.url);
		const [code, reason] = forbidden ? [403, "Forbidden"] : [404, "NotFound"];
		const message = `${pathname} is ${forbidden ? "forbidden" : "not found"}`;
		const found = DISCOVERY[pathname] ?? (pod && describe(pod));
		response.writeHead(found ? 200 : code, { "Content-Type": "application/json" });
		response.end(
			JSON.stringify(found ?? { kind: "Status", apiVersion: "v1", status: "Failure", code, reason, message }),
		);
	});
	server.on("upgrade", (request, socket) => {
		// Every kubectl speaks SPDY. Newer ones first try a WebSocket.
		if (request.headers.upgrade !== "SPDY/3.1")
			return socket.end("HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n");
		const { pod, query } = locate(request.url);
		execs.push({ pod, query });
		speakSpdy(socket, pod.containers[query.get("container")].exec(query.getAll("command")));
	});
	const { port, cut } = await serve(world, server);
	const url = `http://127.0.0.1:${port}`;
	writeFileSync(world.env.KUBECONFIG, kubeconfig({ test: url }));
	return { url, execs, cut };
}

function describe({ namespace = "mine", name, containers, phase = "Running", status, memory }: Pod) {
	const names = Object.keys(containers);
	return {
		kind: "Pod",
		apiVersion: "v1",
		metadata: { namespace, name },
		spec: { containers: names.map((name) => ({ name, resources: { limits: { memory } } })) },
		status: {
			phase,
			containerStatuses: names.map((name) => ({ name, state: { running: {} }, ...status })),
		},
	};
}

// kubectl opens its streams in a fixed order, so their compressed headers need not be read.
const [ERROR, STDIN, STDOUT, STDERR] = [1, 3, 5, 7];
const [SYN_STREAM, SYN_REPLY, PING] = [0x80030001, 0x80030002, 0x80030006];
const FIN = 1;
const ZLIB_HEADER = Buffer.from([0x78, 0x9c]);
const NO_HEADERS = deflateRawSync(Buffer.alloc(4), { finishFlush: constants.Z_SYNC_FLUSH });

function speakSpdy(socket: Duplex, child: ReturnType<Guest["exec"]>): void {
	const send = (kind: number, parts: Buffer[], flags = 0) => {
		const frame = Buffer.concat([Buffer.alloc(8), ...parts]);
		frame.writeUInt32BE(kind);
		frame.writeUInt32BE((flags << 24) + frame.length - 8, 4);
		socket.write(frame);
	};
	const relayOutput = () => {
		child.stdout.on("data", (bytes) => send(STDOUT, [bytes]));
		child.stderr.on("data", (bytes) => send(STDERR, [bytes]));
		child.on("close", () => {
			const causes = [{ reason: "ExitCode", message: String(exitCodeOf(child)) }];
			const failure = { status: "Failure", reason: "NonZeroExitCode", details: { causes } };
			if (child.exitCode !== 0) send(ERROR, [Buffer.from(JSON.stringify(failure))]);
			for (const stream of [STDOUT, STDERR, ERROR]) send(stream, [], FIN);
			socket.end();
		});
	};
	const hear = (kind: number, flags: number, body: Buffer) => {
		if (kind === SYN_STREAM) {
			const stream = body.readUInt32BE();
			send(SYN_REPLY, [body.subarray(0, 4), ...(stream === ERROR ? [ZLIB_HEADER] : []), NO_HEADERS]);
			if (stream === STDERR) relayOutput();
		} else if (kind === PING) send(PING, [body]);
		else if (kind === STDIN) child.stdin[flags & FIN ? "end" : "write"](body);
	};

	socket.write(
		"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n" +
			"X-Stream-Protocol-Version: v4.channel.k8s.io\r\n\r\n",
	);
	let unread = Buffer.alloc(0);
	socket.on("data", (bytes: Buffer) => {
		unread = Buffer.concat([unread, bytes]);
		while (unread.length >= 8 && unread.length >= 8 + unread.readUIntBE(5, 3)) {
			const end = 8 + unread.readUIntBE(5, 3);
			hear(unread.readUInt32BE(), unread[4], unread.subarray(8, end));
			unread = unread.subarray(end);
		}
	});
	for (const event of ["end", "close"]) socket.on(event, () => child.stdin.end());
}
