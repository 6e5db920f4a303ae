/**
 * The API for other extensions. This file imports only types, so that another package can import
 * it, or copy it, whether or not pi-sbx is installed.
 */

import type {
	AgentToolResult,
	BashToolInput,
	EditToolInput,
	ExtensionAPI,
	FindToolInput,
	GrepToolInput,
	LsToolInput,
	ReadToolInput,
	WriteToolInput,
} from "@earendil-works/pi-coding-agent";

/** pi-sbx emits its `SandboxApi` here when it loads, and whenever it is asked to. */
export const API_EVENT = "pi-sbx:api:v1";
export const API_REQUEST_EVENT = "pi-sbx:api-request:v1";

export interface SandboxState {
	phase: "host" | "waiting" | "connecting" | "initializing" | "ready" | "reconnecting" | "failed";
	/** As `--sbx` takes it. */
	name?: string;
	/** The working directory in the sandbox, when it is ready. */
	cwd?: string;
	/** The host's folders that it has, when it is ready. */
	folders: { host: string; sandbox: string; writable: boolean }[];
}

export interface ToolInputs {
	bash: BashToolInput;
	read: ReadToolInput;
	write: WriteToolInput;
	edit: EditToolInput;
	grep: GrepToolInput;
	find: FindToolInput;
	ls: LsToolInput;
}

export interface ExecOptions {
	signal?: AbortSignal;
	/** In seconds. */
	timeout?: number;
	/** Takes stdout and stderr, together, as they come. */
	onData?: (bytes: Buffer) => void;
}

/** A program and its exact arguments, as `child_process.spawn` takes them. */
export interface CommandLine {
	command: string;
	args: string[];
}

/** Its calls run in the selected sandbox or are rejected. They never run on the host, even in host mode. */
export interface SandboxApi {
	readonly version: 1;
	state(): SandboxState;
	/** Returns a function that ends the subscription. */
	onChange(listener: (state: SandboxState) => void): () => void;
	exec(command: string, options?: ExecOptions): Promise<{ exitCode: number }>;
	/** Returns and throws what Pi's tool of that name does. */
	runTool<Name extends keyof ToolInputs>(
		name: Name,
		input: ToolInputs[Name],
		options?: { signal?: AbortSignal },
	): Promise<AgentToolResult<unknown>>;
	/**
	 * Returns a command line of the host that runs this program in the sandbox that is ready now, as
	 * `pi-sbx run` does. Start it yourself, with pipes. A pi-sbx before 0.2 lacks this method.
	 */
	prepareProcess(program: { command: string; args?: string[] }): Promise<CommandLine>;
}

/** Call it in your extension's factory. `use` is called once, whichever extension loads first. */
export function withSandboxApi(pi: ExtensionAPI, use: (api: SandboxApi) => void): void {
	const stop = pi.events.on(API_EVENT, (api) => {
		stop();
		use(api as SandboxApi);
	});
	pi.events.emit(API_REQUEST_EVENT, undefined);
}
