/**
 * Builds the binaries of an install from source. They go under Pi's agent directory, which an update
 * of the package does not erase and which no sandbox may write.
 */

import { spawn } from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { type Dirent, existsSync } from "node:fs";
import { mkdir, readdir, readFile, rename, rm, stat, symlink, writeFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { createInterface } from "node:readline";

const CRATE_FILES = ["Cargo.toml", "build.rs"];
/** Folders that are not searched for crates. They are large, and hold none of ours. */
const GENERATED_FOLDERS = ["target", "node_modules", "dist"];
/** How long an earlier build is kept. A Pi that is still running may need its workers. */
const KEEP_OLD_BUILDS_MS = 30 * 24 * 60 * 60 * 1000;

type OnProgress = (text: string) => void;

/** Returns the folder with this source's binaries, and builds them if it does not exist. */
export async function buildOnce(
	source: string,
	agentDir: string,
	onProgress: OnProgress,
	signal: AbortSignal,
): Promise<string> {
	const home = join(agentDir, "pi-sbx", "build");
	const name = `bin-${await fingerprint(source)}`;
	const folder = join(home, name);
	if (existsSync(folder)) return folder;

	onProgress("building");
	await mkdir(home, { recursive: true });
	const staging = join(home, `bin-staging-${randomUUID()}`);
	try {
		await build(source, home, staging, onProgress, signal);
		await rename(staging, folder).catch((error: unknown) => {
			// Another Pi may have finished first.
			if (!existsSync(folder)) throw error;
		});
	} finally {
		await rm(staging, { recursive: true, force: true });
	}
	// bin/pi-sbx finds the binaries through this symlink.
	await symlink(name, staging);
	await rename(staging, join(home, "current"));
	await removeOldBuilds(home);
	return folder;
}

/** Hashes what the binaries are built from, so that an update of other files needs no build. */
async function fingerprint(source: string): Promise<string> {
	const paths = [join(source, "Cargo.lock"), join(source, "targets.txt"), ...(await crateFiles(source))];
	const hashOf = async (path: string) => `${relative(source, path)} ${digest(await readFile(path))}`;
	const files = await Promise.all(paths.sort().map(hashOf));
	return digest([process.platform, process.arch, ...files].join("\n"));
}

/** Lists the manifest, the build script and `src/` of every crate in or below `folder`. */
async function crateFiles(folder: string): Promise<string[]> {
	const entries = await readdir(folder, { withFileTypes: true });
	const isCrate = entries.some(({ name }) => name === "Cargo.toml");
	const filesOf = async (entry: Dirent): Promise<string[]> => {
		const path = join(folder, entry.name);
		if (!entry.isDirectory()) return isCrate && CRATE_FILES.includes(entry.name) ? [path] : [];
		if (isCrate && entry.name === "src") return allFiles(path);
		return entry.name.startsWith(".") || GENERATED_FOLDERS.includes(entry.name) ? [] : crateFiles(path);
	};
	return (await Promise.all(entries.map(filesOf))).flat();
}

async function allFiles(folder: string): Promise<string[]> {
	const entries = await readdir(folder, { recursive: true, withFileTypes: true });
	return entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
}

function digest(data: string | Uint8Array): string {
	return createHash("sha256").update(data).digest("hex").slice(0, 16);
}

async function build(source: string, home: string, out: string, onProgress: OnProgress, signal: AbortSignal) {
	signal.throwIfAborted();
	const env = {
		PI_SBX_TOOLS_DIR: join(home, "tools"),
		// Cargo goes by modification times, so two copies of the source cannot share its cache.
		CARGO_TARGET_DIR: join(home, `cargo-${digest(source)}`),
		...process.env,
	};
	const child = spawn(join(source, "scripts/build"), ["--out", out, "--first"], {
		cwd: source,
		env,
		stdio: ["ignore", "ignore", "pipe"],
		detached: true,
	});
	const stop = () => {
		try {
			if (child.pid) process.kill(-child.pid);
		} catch {
			// It has just ended by itself.
		}
	};
	signal.addEventListener("abort", stop);
	process.on("exit", stop);

	const lines: string[] = [];
	let building = "building";
	createInterface({ input: child.stderr }).on("line", (line) => {
		lines.push(line);
		const [, announced, bar] = /^==> (.*?)(?: in \/.*)?$|^(\[[#.]+\] \d+%)$/.exec(line) ?? [];
		const step = announced && announced.charAt(0).toLowerCase() + announced.slice(1);
		if (step?.startsWith("building")) building = step;
		if (step || bar) onProgress(step || `${building} ${bar}`);
	});
	try {
		const [code] = await once(child, "close");
		signal.throwIfAborted();
		const log = join(home, "build.log");
		await writeFile(log, `${lines.join("\n")}\n`);
		if (code !== 0) throw new Error(describeFailure(lines, log));
	} finally {
		signal.removeEventListener("abort", stop);
		process.off("exit", stop);
	}
}

function describeFailure(lines: string[], log: string): string {
	const cause = lines.findLast((line) => line.startsWith("error")) ?? lines.at(-1) ?? "It printed nothing.";
	return [
		"pi-sbx was installed from source, and building its binaries failed.",
		cause.replace(/^error: /, "").replace(/\p{Cc}/gu, " "),
		`The log is ${log}. A released tarball needs no build.`,
	].join("\n");
}

async function removeOldBuilds(home: string): Promise<void> {
	for (const name of await readdir(home)) {
		if (!name.startsWith("bin-")) continue;
		const found = await stat(join(home, name)).catch(() => undefined);
		if (found && Date.now() - found.mtimeMs > KEEP_OLD_BUILDS_MS) {
			await rm(join(home, name), { recursive: true, force: true });
		}
	}
}
