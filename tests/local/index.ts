// Real Pi in the built-in sandbox.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { shellWord } from "../support/clients.ts";
import { controller, type World, which, writeFiles } from "../support/index.ts";
import { ALL_TOOLS } from "../support/main-job.ts";
import type { Pi } from "../support/pi.ts";
import type { PiOptions } from "../support/world.ts";

export const LOCAL = ["--sbx", "local", ...ALL_TOOLS];

export async function localPi(world: World, options: PiOptions = {}): Promise<Pi> {
	return (await world.startPi({ args: LOCAL, ...options })).ready("local");
}

/** Writes the user's own policy, and returns its path. */
export function setPolicy(world: World, policy: object | string): string {
	const text = typeof policy === "string" ? policy : JSON.stringify(policy, null, "\t");
	writeFiles(world.agentDir, { "sandbox.json": text });
	return join(world.agentDir, "sandbox.json");
}

/** The output of a command of the model's that has to succeed. */
export async function succeeds(pi: Pi, command: string): Promise<string> {
	const { text, isError } = await pi.call("bash", { command });
	assert.equal(isError, false, `${command}\n${text}`);
	return text.trimEnd();
}

export async function fails(pi: Pi, command: string, why: RegExp): Promise<void> {
	const { text, isError } = await pi.call("bash", { command });
	assert.equal(isError, true, `${command}\n${text}`);
	assert.match(text, why);
}

/** Runs a slash command, and returns the last notice that it gave. */
export async function said(pi: Pi, line: string): Promise<string> {
	const earlier = pi.notices.length;
	await pi.command(line);
	return pi.notices.slice(earlier).at(-1)?.message ?? "";
}

/** Waits for the connection that `cause` begins. */
export async function restarted(pi: Pi, cause: () => unknown): Promise<void> {
	const since = pi.footers.length;
	await cause();
	await pi.untilFooter("sbx: connecting: local", since);
	await pi.ready("local");
}

/** Checks that a command's line in a config of git's stays out of the host's file, and that the model is told. */
export async function staysInside(pi: Pi, config: string): Promise<void> {
	const before = readFileSync(config, "utf8");
	const key = `k${randomUUID().slice(0, 8)}`;
	assert.match(
		await succeeds(pi, `printf '[test]\\n${key}=1\\n' >>${config}`),
		RegExp(`only in the sandbox.*test.${key}`),
	);
	assert.equal(readFileSync(config, "utf8"), before);
}

export async function git(world: World, ...args: string[]): Promise<string> {
	const { code, stdout, stderr } = await world.run("git", args);
	assert.equal(code, 0, stderr);
	return stdout.trimEnd();
}

/** Commits all that the workspace has, as a user with a name. */
export async function makeRepository(world: World): Promise<void> {
	await git(world, "config", "--global", "user.name", 'A "Test" User');
	await git(world, "config", "--global", "user.email", "user@example.test");
	await git(world, "init", "--quiet", "--initial-branch=main");
	await git(world, "add", ".");
	await git(world, "commit", "--quiet", "--allow-empty", "--message=First");
}

/** Variables for a Pi whose controller runs under bubblewrap, with the whole machine and these options. */
export function controllerWith(world: World, options: string[]): NodeJS.ProcessEnv {
	const words = [which("bwrap"), "--dev-bind", "/", "/", "--unshare-user", ...options, controller];
	const script = `#!/bin/sh\nexec ${words.map(shellWord).join(" ")} "$@"\n`;
	return { PI_SBX_BIN_DIR: world.folder("wrapped", { [basename(controller)]: script }) };
}

/** No capability and not uid 0, whoever runs the tests. */
export const AS_ORDINARY_USER = ["--uid", "1000", "--gid", "1000", "--cap-drop", "ALL"];
