import { execFileSync } from "node:child_process";
import { chmodSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";

export type FileSpec =
	string | Uint8Array | { link: string } | { content: string | Uint8Array; mode: number };
/** Paths and their content. A path that ends in `/` is a folder; text that starts with `#!` is executable. */
export type Files = Record<string, FileSpec>;

export function writeFiles(base: string, files: Files): void {
	for (const [name, spec] of Object.entries(files)) {
		const path = join(base, name);
		mkdirSync(name.endsWith("/") ? path : dirname(path), { recursive: true });
		if (name.endsWith("/")) continue;
		if (typeof spec === "string" || spec instanceof Uint8Array) {
			writeFileSync(path, spec);
			if (typeof spec === "string" && spec.startsWith("#!")) chmodSync(path, 0o755);
		} else if ("link" in spec) {
			rmSync(path, { force: true });
			symlinkSync(spec.link, path);
		} else {
			writeFileSync(path, spec.content);
			chmodSync(path, spec.mode);
		}
	}
}

export function readJsonLines<T>(path: string): T[] {
	const lines = readFileSync(path, "utf8").split("\n");
	return lines.slice(0, -1).map((line) => JSON.parse(line));
}

/** Also removes folders that a test made unreadable. */
export function removeTree(path: string): void {
	try {
		rmSync(path, { recursive: true, force: true, maxRetries: 3 });
	} catch {
		execFileSync("chmod", ["-R", "u+rwX", path]);
		rmSync(path, { recursive: true, force: true });
	}
}
