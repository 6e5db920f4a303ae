import { type SpawnOptions, spawn } from "node:child_process";
import { once } from "node:events";
import { DEADLINE_MS } from "./wait.ts";

export interface Finished {
	code: number | null;
	stdout: string;
	stderr: string;
}

export type RunOptions = SpawnOptions & { input?: string | Uint8Array };

/** Runs a program to its end, whatever its exit code. */
export async function run(program: string, args: string[], options: RunOptions = {}): Promise<Finished> {
	const child = spawn(program, args, { timeout: DEADLINE_MS, ...options, stdio: "pipe" });
	const output = { stdout: "", stderr: "" };
	for (const stream of ["stdout", "stderr"] as const) {
		child[stream].setEncoding("utf8").on("data", (text) => {
			output[stream] += text;
		});
	}
	child.stdin.on("error", () => {}).end(options.input);
	const [code] = await once(child, "close");
	return { code, ...output };
}

/** Runs a program that has to succeed, and returns its output. */
export async function succeed(program: string, args: string[], options: RunOptions = {}): Promise<string> {
	const { code, stdout, stderr } = await run(program, args, options);
	if (code !== 0) throw new Error(`${program} ${args.join(" ")} ended with ${code}:\n${stdout}${stderr}`);
	return stdout;
}
