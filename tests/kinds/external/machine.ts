// What the tests' External Sandbox server needs of the machine behind it.
import type { Readable, Writable } from "node:stream";

export interface Mount {
	name: string;
	hostPath: string;
	guestPath: string;
	mode: "ro" | "rw";
	/** More guest paths of the same folder. */
	preservedPaths?: string[];
}

/** The leader of a process group in the guest. */
export interface Child {
	stdin: Writable;
	stdout: Readable;
	stderr: Readable;
	/** The leader has ended. Others may still hold its pipes. */
	exited: Promise<unknown>;
	/** The leader's exit code, or 128 plus its signal, once both outputs have ended too. */
	closed: Promise<number>;
	/** Sends SIGKILL to the group. */
	kill(): void;
	/** Lets go of the pipes. */
	release(): void;
}

export interface Machine {
	architecture: string;
	defaultCwd: string;
	mounts: Mount[];
	/** What a process can inherit. */
	env: Record<string, string>;
	/** For `/health`. Default: `ready`. */
	status?: string;
	/** For `/health`. Default: `stand-in`. */
	backend?: string;
	/** Rejects if the folder is missing. The process gets no variable but these. */
	spawn(argv: string[], options: { cwd: string; env: Record<string, string> }): Promise<Child>;
}
