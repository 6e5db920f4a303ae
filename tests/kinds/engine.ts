// As much of Docker's Engine API and of Podman's as the real clients need for `ps`, `inspect` and `exec`.
import { randomBytes } from "node:crypto";
import { createServer } from "node:http";
import type { World } from "../support/index.ts";
import { exitCodeOf, type Guest, serve } from "./guests.ts";

export interface Container {
	name: string;
	/** Its mounts are the container's. */
	guest?: Pick<Guest, "exec" | "mounts">;
	/** More mounts, which are only listed. */
	binds?: string[];
	status?: string;
	/** Of its own command. */
	exitCode?: number;
	/** A real engine may leave it unset, though that command was killed at the limit. */
	oomKilled?: boolean;
	/** Its limit in bytes, which is only listed. */
	memory?: number;
	/** What the engine refuses each exec with. */
	execError?: string;
	workingDir?: string;
	labels?: Record<string, string>;
	/** It is listed once more, and is gone before it can be inspected. */
	leaving?: boolean;
}

const newId = () => randomBytes(32).toString("hex");

export async function startEngine(world: World, client: "docker" | "podman") {
	const containers = new Map<string, Container>();
	/** What each exec asked for. */
	const execs = [];
	/** Each request, as `METHOD /path`. */
	const requests: string[] = [];
	const find = (key: string) =>
		[...containers].find(([, { name }]) => name === key) ??
		[...containers].find(([id]) => id.startsWith(key));
	const pathOf = ({ method, url }) => {
		const path = `${method} ${url.replace(/^\/v[\d.]+(-\w+)?/, "").replace(/^\/libpod|\?.*/g, "")}`;
		requests.push(path);
		return path;
	};

	function answer(path: string, body: string): [number, unknown] {
		const [, key, action] = path.match(/^\w+ \/(?:containers|exec)\/([^/]+)\/(\w+)$/) ?? [];
		if (path.endsWith(" /_ping")) return [200, "OK"];
		if (path === "GET /containers/json") {
			const running = [...containers].filter(([, { status = "running" }]) => status === "running");
			for (const [id, { leaving }] of running) if (leaving) containers.delete(id);
			return [200, running.map(([Id, { name }]) => ({ Id, Names: [`/${name}`], State: "running" }))];
		}
		if (path.includes(" /exec/")) {
			const { ExitCode = 0 } = execs.find(({ Id }) => Id === key) ?? {};
			return [200, { Running: false, ExitCode, ProcessConfig: {} }];
		}
		const [id, container] = (key && find(key)) || [];
		if (!container) {
			return [404, { cause: "no such container", message: `No such container: ${key}`, response: 404 }];
		}
		if (action === "json") return [200, inspection(client, id, container)];
		if (action !== "exec") return [500, { message: `the test's engine has no ${path}` }];
		if (container.execError) return [500, { message: container.execError, response: 500 }];
		execs.push({ ...JSON.parse(body), container, Id: newId() });
		return [201, { Id: execs.at(-1).Id }];
	}

	const server = createServer(async (request, response) => {
		const [status, body] = answer(pathOf(request), (await request.toArray()).join(""));
		const versions = { "Api-Version": "1.44", "Libpod-Api-Version": "5.0.0", Ostype: "linux" };
		response.writeHead(status, { "Content-Type": "application/json", ...versions }).end(JSON.stringify(body));
	});
	server.on("upgrade", async (request, socket, head: Buffer) => {
		const path = pathOf(request);
		const exec = execs.find(({ Id }) => path === `POST /exec/${Id}/start`);
		const { container, Cmd } = exec;
		// Whether the request's body is still on the socket depends on Node's version.
		let unread = Number(request.headers["content-length"] ?? 0) - head.length;
		unread -= request.complete && head.length === 0 ? request.readableLength : 0;
		const child = container.guest.exec(Cmd, container.workingDir);
		socket.write(
			"HTTP/1.1 101 UPGRADED\r\nContent-Type: application/vnd.docker.multiplexed-stream\r\n" +
				"Connection: Upgrade\r\nUpgrade: tcp\r\n\r\n",
		);
		socket.on("data", (bytes: Buffer) => {
			child.stdin.write(bytes.subarray(Math.max(unread, 0)));
			unread -= bytes.length;
		});
		for (const event of ["end", "close"]) socket.on(event, () => child.stdin.end());
		for (const [index, stream] of [child.stdout, child.stderr].entries()) {
			stream.on("data", (bytes: Buffer) => {
				const header = Buffer.from([index + 1, 0, 0, 0, 0, 0, 0, 0]);
				header.writeUInt32BE(bytes.length, 4);
				socket.write(Buffer.concat([header, bytes]));
			});
		}
		child.on("close", () => {
			exec.ExitCode = exitCodeOf(child);
			socket.end();
		});
	});

	const address = world.env[client === "docker" ? "DOCKER_HOST" : "CONTAINER_HOST"];
	const { cut } = await serve(world, server, address.slice("unix://".length));
	const add = (container: Container, id = newId()) => {
		containers.set(id, container);
		return container;
	};
	return { add, execs, requests, cut };
}

function inspection(client: string, Id: string, container: Container) {
	const { name, guest, binds = [], status = "running", workingDir = "", labels = {} } = container;
	const mounts = [...(guest?.mounts ?? []), ...binds.map((host) => ({ host }))];
	return {
		Id,
		Name: client === "docker" ? `/${name}` : name,
		State: {
			Status: status,
			Running: status === "running" || (client === "docker" && ["paused", "restarting"].includes(status)),
			Paused: status === "paused",
			ExitCode: container.exitCode ?? 0,
			OOMKilled: container.oomKilled ?? false,
		},
		Config: { WorkingDir: workingDir, Labels: labels, Tty: false },
		HostConfig: { Memory: container.memory ?? 0 },
		Mounts: mounts.map(({ host, guest = host, readOnly }) => ({
			Type: "bind",
			Source: host,
			Destination: guest,
			RW: !readOnly,
		})),
	};
}
