/**
 * Builds the binaries of an install from source. They go under Pi's agent directory, which an update
 * of the package does not erase and which no sandbox may write.
 */

import { spawn } from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, rename, rm, stat, symlink, writeFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { createInterface } from "node:readline";

const CRATES = ["protocol", "worker", "host"];
/** A Pi that is still running may need the workers of an earlier build. */
const KEEP_OLD_BUILDS_MS = 30 * 24 * 60 * 60 * 1000;

type OnProgress = (text: string) => void;

/** The folder with the binaries of this source, which are built if they are not there yet. */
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
	const draft = join(home, `bin-draft-${randomUUID()}`);
	try {
		await build(source, home, draft, onProgress, signal);
		await rename(draft, folder).catch((error: unknown) => {
			// Another Pi may have finished first.
			if (!existsSync(folder)) throw error;
		});
	} finally {
		await rm(draft, { recursive: true, force: true });
	}
	// For bin/pi-sbx.
	await symlink(name, draft);
	await rename(draft, join(home, "current"));
	await removeOldBuilds(home);
	return folder;
}

async function fingerprint(source: string): Promise<string> {
	const paths = ["Cargo.toml", "Cargo.lock", ...CRATES.map((crate) => `${crate}/Cargo.toml`)];
	for (const crate of CRATES) {
		for (const entry of await readdir(join(source, crate, "src"), { recursive: true, withFileTypes: true })) {
			if (entry.isFile()) paths.push(relative(source, join(entry.parentPath, entry.name)));
		}
	}
	const hashOf = async (path: string) => `${path} ${digest(await readFile(join(source, path)))}`;
	const files = await Promise.all(paths.sort().map(hashOf));
	return digest([process.platform, process.arch, ...files].join("\n"));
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
		CARGO_TERM_COLOR: "never",
	};
	const child = spawn(join(source, "scripts/build"), ["--out", out], {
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
		const [, announced, crate] = /^==> (.*?)(?: in \/.*)?$|^ +Compiling (\S+)/.exec(line) ?? [];
		const step = announced && announced.charAt(0).toLowerCase() + announced.slice(1);
		if (step?.startsWith("building")) building = step;
		if (step || crate) onProgress(step || `${building} (${crate})`);
	});
	try {
		const [code] = await once(child, "close");
		signal.throwIfAborted();
		const log = join(home, "build.log");
		await writeFile(log, `${lines.join("\n")}\n`);
		if (code !== 0) throw new Error(failure(lines, log));
	} finally {
		signal.removeEventListener("abort", stop);
		process.off("exit", stop);
	}
}

function failure(lines: string[], log: string): string {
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
