// Servers on the host's loopback, and a resolver that leads the tests' names there.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http, { type IncomingMessage, type RequestListener } from "node:http";
import https from "node:https";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { succeed, type World } from "../support/index.ts";
import { AS_ORDINARY_USER, controllerWith } from "./index.ts";

export async function startServer(world: World, answer: RequestListener, tls?: https.ServerOptions) {
	const requests: IncomingMessage[] = [];
	const server = tls ? https.createServer(tls, answer) : http.createServer(answer);
	server.on("request", (request) => requests.push(request));
	await once(server.listen(0, "127.0.0.1"), "listening");
	world.onClose(() => server.close().closeAllConnections());
	return { port: (server.address() as AddressInfo).port, requests, server };
}

/** Answers with the folder's files. */
export function filesOf(folder: string): RequestListener {
	return ({ url = "" }, response) => {
		try {
			response.end(readFileSync(join(folder, url.split("?")[0])));
		} catch {
			response.writeHead(404).end();
		}
	};
}

/** A key, and a certificate for these names that is its own authority. */
export async function certificateFor(world: World, names: string[]) {
	const cwd = world.folder("certificate");
	const options =
		"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -keyout key -out cert";
	const alternatives = `subjectAltName=${names.map((name) => `DNS:${name}`).join(",")}`;
	await succeed("openssl", [...options.split(" "), "-addext", alternatives], { cwd, env: world.env });
	return { key: readFileSync(join(cwd, "key")), cert: readFileSync(join(cwd, "cert")) };
}

/** Variables for a Pi whose controller has a hosts file of its own. Allow no name that is not in it. */
export function resolving(world: World, names: string[], address = "127.0.0.1"): NodeJS.ProcessEnv {
	const folder = world.folder("resolver", { hosts: names.map((name) => `${address} ${name}\n`).join("") });
	return controllerWith(world, [...AS_ORDINARY_USER, "--ro-bind", join(folder, "hosts"), "/etc/hosts"]);
}
