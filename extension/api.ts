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

/** Who is acting. */
export interface AgentContext {
	/** The session's role, such as `build` or `plan`. */
	role: string;
	/** At depth 0 it is the role. Another extension's subagent has none. */
	agent?: string;
	/** The id of the subagent's task. */
	task?: string;
	depth: number;
}

export type TaskEvent = { context: AgentContext; description: string } & (
	| { type: "start" }
	| { type: "end"; state: "completed" | "error" | "stopped" | "interrupted"; text: string }
);

export interface AgentToolCall {
	context: AgentContext;
	tool: string;
	input: Record<string, unknown>;
}

export interface PermissionEvent extends AgentToolCall {
	isAllowed: boolean;
	wasAsked: boolean;
	/** Why the rules asked or denied. */
	reasons: string[];
}

/** A gate that throws blocks the call too. */
export type SubagentGate = (call: AgentToolCall) => GateAnswer | Promise<GateAnswer>;
export type GateAnswer = { block?: boolean; reason?: string } | undefined;

/** The sandbox as one subagent has it: with its copy, its being read-only and its permissions. */
export interface SubagentSandbox extends Pick<SandboxApi, "exec" | "runTool"> {
	context: AgentContext;
	signal?: AbortSignal;
}

export interface SubagentTool {
	name: string;
	description: string;
	/** A JSON Schema of an object, such as TypeBox makes. */
	parameters: object;
	/** It runs in Pi's process, so it must do all of its work through `sandbox`. */
	execute(input: Record<string, unknown>, sandbox: SubagentSandbox): Promise<AgentToolResult<unknown>>;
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
	 * `pi-sbx run` does. Start it yourself, with pipes. A pi-sbx before 0.2 lacks this method and all below.
	 */
	prepareProcess(program: { command: string; args?: string[] }): Promise<CommandLine>;
	/** The primary agent's. A subagent's comes with each of its events and calls. */
	context(): AgentContext;
	/** These five each return a function that takes it back. */
	onTask(listener: (event: TaskEvent) => void): () => void;
	onPermission(listener: (event: PermissionEvent) => void): () => void;
	/** Pi's `tool_call` event does not see a subagent's calls. This does, and can block them. */
	onSubagentCall(gate: SubagentGate): () => void;
	/** `definition` is as in `subagents.json`, which overrides it. */
	registerAgent(name: string, definition: Record<string, unknown>): () => void;
	registerSubagentTool(tool: SubagentTool): () => void;
}

/** Call it in your extension's factory. `use` is called once, whichever extension loads first. */
export function withSandboxApi(pi: ExtensionAPI, use: (api: SandboxApi) => void): void {
	const stop = pi.events.on(API_EVENT, (api) => {
		stop();
		use(api as SandboxApi);
	});
	pi.events.emit(API_REQUEST_EVENT, undefined);
}
