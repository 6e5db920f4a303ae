// Copies of this project's source, for the tests of installing and releasing.
import { cpSync, readdirSync } from "node:fs";
import { homedir } from "node:os";
import { basename, join } from "node:path";
import { root } from "./host.ts";
import { succeed } from "./run.ts";
import type { World } from "./world.ts";

const NOT_SOURCE = [".git", ".tools", "dist", "node_modules", "target"];

/** The variables that let a world use this machine's Rust, and what has been fetched for it. */
export const toolchainEnv = {
	...Object.fromEntries(
		Object.entries(process.env).filter(([name]) =>
			/^(CARGO|RUST|PI_SBX_TEST_PROFILE$)|_PROXY$|^SSL_/i.test(name),
		),
	),
	CARGO_TARGET_DIR: process.env.CARGO_TARGET_DIR ?? join(root, "target"),
	CARGO_HOME: process.env.CARGO_HOME ?? join(homedir(), ".cargo"),
	RUSTUP_HOME: process.env.RUSTUP_HOME ?? join(homedir(), ".rustup"),
	XDG_CACHE_HOME: process.env.XDG_CACHE_HOME ?? join(homedir(), ".cache"),
	PI_SBX_TOOLS_DIR: process.env.PI_SBX_TOOLS_DIR ?? join(root, ".tools"),
};

/** The working tree as a fresh clone has it, with nothing built. Its dates are kept, so Cargo's cache holds for it. */
export function copySource(world: World, name = "source"): string {
	const copy = world.folder(name);
	const filter = (path: string) => !NOT_SOURCE.includes(basename(path));
	for (const entry of readdirSync(root))
		cpSync(join(root, entry), join(copy, entry), { recursive: true, filter, preserveTimestamps: true });
	return copy;
}

/** Makes a folder a repository with one commit on main, and returns a way to run git there. */
export async function makeRepository(world: World, cwd: string) {
	const git = async (...args: string[]) => (await succeed("git", args, { cwd, env: world.env })).trim();
	await git("config", "--global", "user.name", "Test");
	await git("config", "--global", "user.email", "test@example.invalid");
	await git("init", "--quiet", "--initial-branch=main");
	await git("add", "--all");
	await git("commit", "--quiet", "--message=Start");
	return git;
}
