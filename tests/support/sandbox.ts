// One sandbox of the sbx stand-in.
import { randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Files, writeFiles } from "./files.ts";
import { which } from "./host.ts";
import { buildImage, type ImageOptions } from "./image.ts";
import { allProcesses, descendants, type Process } from "./processes.ts";
import type { Finished } from "./run.ts";
import type { Sbx } from "./sbx.ts";

export interface Mount {
	host: string;
	/** Default: the host's path. */
	guest?: string;
	/** How the listing spells it, such as `C:\Users\me\p`. Default: the host's path. */
	listed?: string;
	readOnly?: boolean;
}

export interface SandboxOptions extends ImageOptions {
	/** Default: `box`. */
	name?: string;
	/** Default: `running`. An exec starts a stopped one. */
	status?: string;
	/** The primary one first. Default: the world's workspace. */
	mounts?: (string | Mount)[];
	/** Keys to add to its listing row, or to replace. */
	row?: Record<string, unknown>;
	/** The host's tree is read-only at /run/sandbox/source, and the workspace's path holds a private folder. */
	clone?: boolean;
	/** Stops this long after its last exec, as the real one does after 30 s. Default: never. */
	idleStopMs?: number;
}

export class Sandbox {
	readonly name: string;
	readonly mounts: Mount[];
	readonly #sbx: Sbx;
	readonly #folder: string;

	constructor(sbx: Sbx, workspace: string, options: SandboxOptions) {
		this.name = options.name ?? "box";
		this.mounts = (options.mounts ?? [workspace]).map((host) => (typeof host === "string" ? { host } : host));
		this.#sbx = sbx;
		this.#folder = join(sbx.folder, "sandboxes", this.name);
		mkdirSync(this.#folder);

		const { args, lastArgs, env, noexec } = buildImage(this.hostPath("/"), options);
		for (const [index, { host, guest = host, readOnly }] of this.mounts.entries()) {
			if (options.clone && index === 0) {
				this.write({ [`${guest}/`]: "" });
				args.push("--ro-bind", host, "/run/sandbox/source", "--bind", this.hostPath(guest), guest);
			} else {
				args.push(readOnly ? "--ro-bind" : "--bind", host, guest);
			}
		}
		const workspaces = this.mounts.map(
			({ host, listed = host, readOnly }) => listed + (readOnly ? ":ro" : ""),
		);
		const identity = ["--unshare-user", "--uid", "1000", "--gid", "1000", "--hostname", this.name];
		const description = {
			row: {
				name: this.name,
				id: randomUUID(),
				agent: "shell",
				workspaces: workspaces.length > 0 ? workspaces : undefined,
				mounts: options.clone ? [`${this.mounts[0].host}:/run/sandbox/source:ro`] : undefined,
				...options.row,
			},
			bubblewrap: [which("bwrap"), "--unshare-all", ...identity, ...args, ...lastArgs],
			env,
			noexec,
			workdir: this.mounts[0]?.guest ?? this.mounts[0]?.host ?? "/",
			idleStopMs: options.idleStopMs,
		};
		// A listing that runs meanwhile sees all of the sandbox or nothing.
		writeFiles(this.#folder, { status: options.status ?? "running" });
		writeFileSync(join(this.#folder, "draft"), JSON.stringify(description));
		renameSync(join(this.#folder, "draft"), join(this.#folder, "sandbox.json"));
	}

	/** Where the host keeps a guest path that is not under a mount. */
	hostPath(guestPath: string): string {
		return join(this.#folder, "rootfs", guestPath);
	}

	/** Adds or changes files by guest path, also while it runs. */
	write(files: Files): void {
		writeFiles(this.hostPath("/"), files);
	}

	read(guestPath: string): string {
		return readFileSync(this.hostPath(guestPath), "utf8");
	}

	/** Runs a shell script inside. It is left out of the invocations, but the switches apply. */
	sh(script: string, input?: string | Uint8Array): Promise<Finished> {
		return this.#sbx.run(["exec", "-i", this.name, "sh", "-c", script], input);
	}

	/** What runs inside, zombies included, but for process 1. */
	processes(): Process[] {
		const all = allProcesses();
		const bubblewrap = all.find(({ command }) => command.includes(` --bind ${this.hostPath("/")} / `));
		const inside = bubblewrap ? descendants(bubblewrap.pid, all) : [];
		return inside.filter(({ parent }) => parent !== bubblewrap?.pid);
	}

	/** Ends everything inside, whatever the switches say. Files last. */
	async stop(): Promise<void> {
		const { code, stderr } = await this.#sbx.run(["stop", this.name]);
		if (code !== 0) throw new Error(stderr);
	}

	/** Stops it and takes it out of the listing. The name is free again. */
	async remove(): Promise<void> {
		rmSync(join(this.#folder, "sandbox.json"));
		await this.stop();
		renameSync(this.#folder, join(this.#sbx.folder, `removed-${randomUUID()}`));
	}
}
