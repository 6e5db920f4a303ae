// The controls of the sbx stand-in (tests/stand-in), which is on a world's PATH as `sbx`.
import { appendFileSync, readdirSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { readJsonLines, writeFiles } from "./files.ts";
import { built, standIn } from "./host.ts";
import { type Finished, run } from "./run.ts";
import { Sandbox, type SandboxOptions } from "./sandbox.ts";

export interface Switches {
	/** For `sbx version`. Default: `v0.53.0`. */
	version?: string;
	signedOut?: boolean;
	daemonDown?: boolean;
	/** Lines that each invocation first prints on stderr. */
	stderr?: string;

	/** The listing's rows, instead of the sandboxes'. `[]` is a wrongly empty listing. */
	rows?: unknown[];
	/** Rows listed before the sandboxes'. */
	extraRows?: unknown[];
	/** `{"sandboxes": […]}`, as before 0.48. */
	oldWrapper?: boolean;
	/** A box that follows the listing on stdout, as once a day before 0.53. */
	updateNotice?: boolean;
	/** The listing's whole output. */
	listingText?: string;
	/** The rows are those of the moment before the delay. */
	listingDelayMs?: number;
	/** Until it is switched off. */
	listingHangs?: boolean;

	/** The rows of `policy approval ls`, and the two lists of `policy log`. */
	approvalRequests?: unknown[];
	blockedHosts?: unknown[];
	allowedHosts?: unknown[];
	/** The whole output of any `policy` command. */
	policyText?: string;
	/** Each `policy` command fails with this. */
	policyError?: string;

	// These count from the next exec.
	/** A stopped sandbox cannot be started. */
	startFails?: boolean;
	execDelayMs?: number;
	/** Until it is switched off. */
	execHangs?: boolean;
	/** Comes on stdout before the guest's output. */
	banner?: string;
	/** When the guest sees the end of stdin. Default: `always`, even if the client is killed. */
	stdinEnd?: "always" | "unlessKilled" | "never";
	endlessStderr?: boolean;

	// These also act on open channels, in both directions.
	/** Each byte is written by itself. */
	singleBytes?: boolean;
	/** Latency each way: a round trip costs twice this. */
	delayMs?: number;
	/** The rate each way. Default: no limit. */
	bytesPerSecond?: number;
	/** Nothing passes and nothing closes, until it is switched off. */
	silent?: boolean;
}

export interface Invocation {
	pid: number;
	program: string;
	args: string[];
	/** Only the variables that start with `DOCKER_`. */
	env: Record<string, string>;
}

const HARNESS = "harness";

export class Sbx {
	readonly folder: string;
	readonly #bin: string;
	readonly #workspace: string;
	readonly #sandboxes: Sandbox[] = [];
	#switches = {};
	#cuts = 0;

	constructor(folder: string, bin: string, workspace: string) {
		this.folder = folder;
		this.#bin = bin;
		this.#workspace = workspace;
		writeFiles(folder, { "sandboxes/": "", "invocations.jsonl": "", "switches.jsonl": "{}\n" });
		writeFiles(folder, { owner: String(process.pid) });
	}

	/** Puts the stand-in on the world's PATH, and returns its path. A name in `.exe` ends lines with CRLF. */
	install(name = "sbx"): string {
		symlinkSync(built(standIn), join(this.#bin, name));
		return join(this.#bin, name);
	}

	uninstall(name = "sbx"): void {
		rmSync(join(this.#bin, name));
	}

	/** Installs a `wslpath` that turns the `listed` path of each mount so far into its `host` path. */
	installWslpath(): void {
		const quoted = (text: string) => `'${text.replaceAll("'", "'\\''")}'`;
		const cases = this.#sandboxes
			.flatMap(({ mounts }) => mounts)
			.map(({ host, listed = host }) => `${quoted(listed)}) printf '%s\\n' ${quoted(host)} ;;\n`);
		const refusal = `*) printf 'wslpath: %s: Invalid argument\\n' "$path" >&2; exit 1 ;;`;
		writeFiles(this.#bin, {
			wslpath: `#!/bin/sh\nfor path; do :; done\ncase $path in\n${cases.join("")}${refusal}\nesac\n`,
		});
	}

	/** Adds a sandbox to the listing. Nothing runs until its first exec. */
	create(options: SandboxOptions = {}): Sandbox {
		const sandbox = new Sandbox(this, this.#workspace, options);
		this.#sandboxes.push(sandbox);
		return sandbox;
	}

	/** Changes these switches and keeps the others. `undefined` resets one. */
	set(switches: Switches): void {
		this.#change(switches);
	}

	/** Once, a client passes `afterBytes` more of a stream and then exits 0. With 2, that is inside a frame. */
	cut(afterBytes: number, stream: "stdin" | "stdout" = "stdout"): void {
		this.#change({ cut: { id: ++this.#cuts, stream, afterBytes } });
	}

	/** What the product has run so far; all of it, or one subcommand such as `exec`. */
	invocations(subcommand?: string): Invocation[] {
		return readJsonLines<Invocation>(join(this.folder, "invocations.jsonl")).filter(
			({ program, args }) => program !== HARNESS && (subcommand === undefined || args[0] === subcommand),
		);
	}

	/** Runs the stand-in for the test itself, which is left out of the invocations. */
	run(args: string[], input?: string | Uint8Array): Promise<Finished> {
		return run(built(standIn), args, { argv0: HARNESS, env: { SBX_STAND_IN_DIR: this.folder }, input });
	}

	async stopAll(): Promise<void> {
		await Promise.all(readdirSync(join(this.folder, "sandboxes")).map((name) => this.run(["stop", name])));
	}

	#change(switches: object): void {
		this.#switches = { ...this.#switches, ...switches };
		appendFileSync(join(this.folder, "switches.jsonl"), `${JSON.stringify(this.#switches)}\n`);
	}
}
