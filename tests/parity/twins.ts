// Pi's own tools and the sandboxed ones, on the same tree at the same path, one after the other.
import { execFileSync } from "node:child_process";
import {
	chmodSync,
	linkSync,
	lstatSync,
	readdirSync,
	readFileSync,
	readlinkSync,
	writeFileSync,
} from "node:fs";
import { removeTree } from "../support/files.ts";
import {
	type Call,
	type Files,
	GUEST_HOME,
	type ToolResult,
	type World,
	which,
	writeFiles,
} from "../support/index.ts";
import type { SandboxOptions } from "../support/sandbox.ts";
import { openSession } from "../support/session.ts";

export interface Tree {
	files?: Files;
	/** Further names for files: each new one, and the one that exists. */
	hardLinks?: Record<string, string>;
	/** Empty files whose names are given in Latin-1, and so are not UTF-8. */
	latin1Names?: string[];
	/** Set last, so that a folder can be closed after it is filled. */
	modes?: Record<string, number>;
}

export interface Outcome {
	result: ToolResult;
	/** For a search that its limit cut: Pi's result with no limit. */
	unlimited?: ToolResult;
	/** The workspace, after a call that can change it. */
	files?: Record<string, string>;
}

/** Root ignores permissions, and the sandbox's user does not. This starts the test again without that power. */
export function obeyPermissions(): void {
	const effective = /^CapEff:\s*(\w+)/m.exec(readFileSync("/proc/self/status", "utf8"))?.[1];
	const overrideAndSearch = 0b110n;
	if ((BigInt(`0x${effective}`) & overrideAndSearch) === 0n) return;
	const drop = "-dac_override,-dac_read_search";
	const command = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
	process.execve(which("setpriv"), ["setpriv", "--bounding-set", drop, "--inh-caps", drop, ...command]);
}

/** Makes a sandbox that shares the world's workspace, and returns its name as `--sbx` takes it. */
export type CreateSandbox = (world: World, image: Pick<SandboxOptions, "files" | "env">) => Promise<string>;

const createStandIn: CreateSandbox = async (world, image) => world.sbx.create(image).name;

/** `home` is put in both homes. */
export async function openTwins(world: World, home: Files = {}, create = createStandIn) {
	writeFiles(world.home, home);
	const files = Object.fromEntries(
		Object.entries(home).map(([name, spec]) => [`${GUEST_HOME}/${name}`, spec]),
	);
	const name = await create(world, { files, env: { LANG: world.env.LANG } });
	const session = await openSession(world, { flags: { sbx: name } });
	await session.ready(name.startsWith("k8s:") ? `${name} (files not shared)` : name);
	const { workspace } = world;

	const observe = async (caller: typeof session.call, [name, args]: Call): Promise<Outcome> => {
		const result = await caller(name, args);
		return { result, files: ["write", "edit", "bash"].includes(name) ? snapshot(workspace) : undefined };
	};
	return {
		workspace,
		plant: (tree: Tree) => plant(workspace, tree),
		ours: (call: Call) => observe(session.call, call),
		async pi([name, args]: Call): Promise<Outcome> {
			const outcome = await observe(session.callOwn, [name, args]);
			const { matchLimitReached, resultLimitReached } = outcome.result.details ?? {};
			if (!matchLimitReached && !resultLimitReached) return outcome;
			return { ...outcome, unlimited: await session.callOwn(name, { ...args, limit: 1e9 }) };
		},
	};
}

export type Twins = Awaited<ReturnType<typeof openTwins>>;

function plant(workspace: string, { files = {}, hardLinks = {}, latin1Names = [], modes = {} }: Tree): void {
	try {
		for (const name of readdirSync(workspace, "buffer")) removeTree(within(workspace, name));
	} catch {
		execFileSync("find", [workspace, "-mindepth", "1", "-type", "d", "-exec", "chmod", "u+rwx", "{}", ";"]);
		execFileSync("find", [workspace, "-mindepth", "1", "-delete"]);
	}
	writeFiles(workspace, files);
	for (const [name, existing] of Object.entries(hardLinks)) {
		linkSync(`${workspace}/${existing}`, `${workspace}/${name}`);
	}
	for (const name of latin1Names) writeFileSync(within(workspace, Buffer.from(name, "latin1")), "");
	for (const [name, mode] of Object.entries(modes)) chmodSync(`${workspace}/${name}`, mode);
}

function within(folder: string | Buffer, name: Buffer): Buffer {
	return Buffer.concat([Buffer.from(folder), Buffer.from("/"), name]);
}

/** Each entry's type, mode, link count and content. Bytes are shown as Latin-1. */
function snapshot(folder: string | Buffer, prefix = "", entries: Record<string, string> = {}) {
	for (const name of readdirSync(folder, "buffer")) {
		const [path, key] = [within(folder, name), prefix + name.toString("latin1")];
		try {
			const stats = lstatSync(path);
			entries[key] = `${stats.mode.toString(8)} ${stats.nlink} `;
			if (stats.isDirectory()) snapshot(path, `${key}/`, entries);
			else if (stats.isSymbolicLink()) entries[key] += readlinkSync(path);
			else if (stats.isFile()) entries[key] += readFileSync(path, "latin1");
		} catch (error) {
			if (error.code !== "EACCES") throw error;
		}
	}
	return entries;
}
