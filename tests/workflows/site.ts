// One HTTPS server with all that the workflows fetch: git, Git LFS, and the files of package registries.
import { spawn } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import type { IncomingMessage, ServerResponse } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { startServer } from "../local/servers.ts";
import { succeed, type World, writeFiles } from "../support/index.ts";

export const SITE_NAME = "packages.test";

export interface Site {
	url: string;
	port: number;
	/** What is served. Each `*.git` in it is a bare repository. */
	folder: string;
	/** The certificate of the authority that signed the server's. */
	authority: string;
	requests: IncomingMessage[];
}

/** With `isAllowed`, any other request gets a 401. */
export async function startSite(world: World, isAllowed = (_: IncomingMessage) => true): Promise<Site> {
	const folder = world.folder("site");
	const { authority, ...tls } = await certificates(world);
	const answer = async (request: IncomingMessage, response: ServerResponse) => {
		const { pathname, search } = new URL(request.url, url);
		const [path, body] = [decodeURIComponent(pathname), await buffer(request)];
		if (!isAllowed(request)) response.writeHead(401, { "www-authenticate": 'Basic realm="site"' }).end();
		else if (path.endsWith("/info/lfs/objects/batch")) lfsBatch(url, folder, body, response);
		else if (path.includes("/info/lfs/")) response.writeHead(404).end();
		else if (path.includes(".git/")) await gitBackend(world, folder, request, path, search, body, response);
		else if (request.method === "PUT") response.end(writeFiles(folder, { [path]: body }));
		else file(join(folder, path.replace(/\/$/, "/index.html")), response);
	};
	const { port, requests } = await startServer(world, answer, tls);
	const url = `https://${SITE_NAME}:${port}`;
	return { url, port, folder, authority, requests };
}

/** Rust's TLS refuses a certificate that is its own authority, so there are two. */
export async function certificates(world: World, names = [SITE_NAME]) {
	const cwd = world.folder("certificates");
	const make = (options: string) =>
		succeed("openssl", `req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 ${options}`.split(" "), {
			cwd,
			env: world.env,
		});
	await make("-subj /CN=authority -keyout ca.key -out ca -addext keyUsage=keyCertSign");
	await make(
		`-subj /CN=site -keyout key -out cert -CA ca -CAkey ca.key -addext subjectAltName=DNS:${names.join(",DNS:")} -addext basicConstraints=CA:FALSE`,
	);
	const [authority, key, cert] = ["ca", "key", "cert"].map((name) => readFileSync(join(cwd, name), "utf8"));
	return { authority, key, cert };
}

function file(path: string, response: ServerResponse): void {
	try {
		const content = readFileSync(path);
		const type = path.endsWith(".html") ? "text/html" : "application/octet-stream";
		response.writeHead(200, { "content-type": type, "content-length": content.length }).end(content);
	} catch {
		response.writeHead(404).end();
	}
}

function lfsBatch(url: string, folder: string, body: Buffer, response: ServerResponse): void {
	const { operation, objects } = JSON.parse(String(body));
	const withAction = ({ oid, size }) => {
		const isNeeded = operation === "download" || !existsSync(join(folder, "lfs", oid));
		return { oid, size, actions: isNeeded ? { [operation]: { href: `${url}/lfs/${oid}` } } : undefined };
	};
	response.writeHead(200, { "content-type": "application/vnd.git-lfs+json" });
	response.end(JSON.stringify({ objects: objects.map(withAction) }));
}

/** Git's own CGI program. */
async function gitBackend(
	world: World,
	folder: string,
	{ method, headers }: IncomingMessage,
	path: string,
	search: string,
	body: Buffer,
	response: ServerResponse,
): Promise<void> {
	const env = {
		PATH: world.env.PATH,
		GIT_PROJECT_ROOT: folder,
		GIT_HTTP_EXPORT_ALL: "1",
		GIT_PROTOCOL: String(headers["git-protocol"] ?? ""),
		REMOTE_USER: "anyone",
		REQUEST_METHOD: method,
		PATH_INFO: path,
		QUERY_STRING: search.slice(1),
		CONTENT_TYPE: headers["content-type"],
		HTTP_CONTENT_ENCODING: headers["content-encoding"],
	};
	const backend = spawn("git", ["http-backend"], { env, stdio: ["pipe", "pipe", "ignore"] });
	backend.stdin.on("error", () => {}).end(body);
	const output = await buffer(backend.stdout);
	const end = output.indexOf("\r\n\r\n");
	const lines = String(output.subarray(0, end)).split("\r\n");
	const { Status = "200", ...fields } = Object.fromEntries(lines.map((line) => line.split(": ")));
	response.writeHead(Number.parseInt(Status, 10), fields).end(output.subarray(end + 4));
}
