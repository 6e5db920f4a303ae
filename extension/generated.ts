// Made from the Rust types by `UPDATE_GENERATED=1 cargo test --workspace generated`.

export const LINK_VERSION = 9;
export const HEADER_BYTES = 1048576;
export const BODY_BYTES = 268435456;
export const CHUNK_BYTES = 65536;
export const WINDOW_CHUNKS = 20;
export const NOT_RUN_STATUS = 125;
export const MAX_SUBAGENTS = 16;
export const CALL_WAIT_MS = 2000;
export const HOST_WORDS: string[] = ["off","host"];
export const NAMELESS_KINDS: { name: string, description: string, platform: string }[] = [{"description":"The built-in sandbox","name":"local","platform":"linux"}];

export type ToController = { "type": "select", generation: number, selection: Selection, copy?: string, } | { "type": "call", id: number, generation: number, tool: Tool, path: string, givenPath: string, bodyBytes: number,
/**
 * For a command that is not to change files.
 */
isReadOnly?: boolean, } | { "type": "data", id: number, } | { "type": "credit", id: number, chunks: number, } | { "type": "cancel", id: number, } | { "type": "list", id: number, } | { "type": "inspect", id: number, ignore: Array<string>,
/**
 * Whether to wait for slow checks, which otherwise go on in the background.
 */
catchesUp: boolean, } | { "type": "command", id: number, name: CommandName, argument: string, } | { "type": "resolve", id: number, text: string, isTyped: boolean, } | { "type": "agents", id: number, registered: Array<[string, string]>, } | { "type": "judge", id: number, call: AgentCall, remember?: Remember, } | { "type": "endTurn", label: string, anchor?: string, } | { "type": "killJobs" } | { "type": "answer", question: number, answer: UserAnswer, };

export type Selection = { "mode": "host" } | { "mode": "sandbox", which?: string, } | { "mode": "recover", which: string, worker: string, };

export type Tool = { "name": "read", offset?: number, limit?: number, } | { "name": "write" } | { "name": "edit", edits: Array<EditSpan>, } | { "name": "grep", pattern: string, glob?: string, ignoreCase: boolean, literal: boolean, context?: number, limit?: number, } | { "name": "find", pattern: string, limit?: number, } | { "name": "ls" } | { "name": "bash",
/**
 * In seconds.
 */
timeout?: number,
/**
 * Set on top of the sandbox's login environment.
 */
variables: Array<[string, string]>, output: BashOutput, };

export type EditSpan = { oldBytes: number, newBytes: number, };

export type BashOutput = "tail" | "stream";

export type FromController = { "type": "status", generation: number, phase: Phase, name: SandboxName | null,
/**
 * Of the kind that is selected or searched. Host mode has none.
 */
capabilities: Capabilities | null, sandbox: ReadySandbox | null, } | { "type": "uploaded", generation: number, percent: number, } | { "type": "absent", generation: number, } | { "type": "notice", level: Level, text: string, } | { "type": "data", id: number, } | { "type": "snapshot", id: number, state: OutputState, } | { "type": "credit", id: number, chunks: number, } | { "type": "done", id: number, reply: Reply, } | { "type": "failed", id: number, kind: FailureKind, message: string, } | { "type": "resolved", id: number, name: SandboxName | null, problem: string | null, } | { "type": "offers", id: number, offers: Array<Offer>, shared: Array<SharedFolder>, problem: string | null, } | { "type": "changes", id: number, paths: Array<string>, loaded: Array<string>, } | { "type": "outcome", id: number, level: Level, text: string, restart: boolean, isDiff: boolean, copy: CopySwitch | null, } | { "type": "roster", id: number, maxSubagents: number, agents: Array<AgentInfo>, } | { "type": "verdict", id: number, verdict: Verdict, } | { "type": "problem", id: number, text: string, } | { "type": "news", text: string, } | { "type": "question", question: number, title: string, message: string | null, options: Array<string>, } | { "type": "withdrawn", question: number, } | { "type": "note", call: number | null, text: string, } | { "type": "notAllowed", call: number, arguments: string, };

export type Phase = "host" | "waiting" | "connecting" | "initializing" | "ready" | "reconnecting" | "failed";

export type Level = "info" | "warning";

export type ReadySandbox = { cwd: string, folders: Array<SharedFolder>,
/**
 * Names the worker, so that a later controller can end it.
 */
worker: string,
/**
 * What the model should know of this sandbox's rules.
 */
briefing: Briefing | null,
/**
 * The host's ports that are on its loopback.
 */
hostPorts: Array<number>, copy: ReadyCopy | null, };

export type ReadyCopy = {
/**
 * Whether the sandbox has no way to write the project itself.
 */
isProtected: boolean, };

export type CopySwitch = "new" | { "use": string } | "leave" | "discarded";

export type SharedFolder = {
/**
 * With its symlinks resolved.
 */
host: string, sandbox: string, writable: boolean, };

export type Offer = { name: SandboxName, status: string,
/**
 * Whether discovery could choose it unasked.
 */
automatic: boolean, };

export type SandboxName = {
/**
 * The shortest text that names the sandbox.
 */
which: string,
/**
 * Every text that names it.
 */
spellings: Array<string>, capabilities: Capabilities, };

export type Capabilities = {
/**
 * It enforces `sandbox.json`: it may hide files in its mounts, and keeps `.pi/` read-only.
 */
enforcesPolicy: boolean,
/**
 * It is safe to select from a session file that a sandbox could have written.
 */
isRestorable: boolean,
/**
 * Nothing runs in it but what this controller starts.
 */
isExclusive: boolean, };

export type FailureKind = "notRun" | "interrupted" | "aborted" | "timedOut" | "tool";

export type CommandName = "policy" | "allow" | "revoke" | "default" | "forward" | "log" | "diff" | "undo" | "redo" | "copy" | "copies" | "apply" | "discard" | "offer" | "summary" | "changed" | "travel" | "checkpoint" | "taskDiff";

export type UserAnswer = { "picked": number } | "dismissed" | "absent";

export type Briefing = { files: string, network: string, };

export type AgentInfo = { name: string, description: string, mode: "primary" | "subagent" | "all", prompt: string, model: string | null, thinking: "off" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max" | null, steps: number | null,
/**
 * In seconds.
 */
timeout: number | null, isReadOnly: boolean, hasCopy: boolean, isHidden: boolean,
/**
 * If not, all its calls are allowed, unless an agent above it is.
 */
isRestricted: boolean,
/**
 * Those of pi-sbx's tools of which every call would be denied.
 */
deniedTools: Array<string>,
/**
 * Whether it has the task tool as a subagent.
 */
mayNest: boolean,
/**
 * The agents that it is not denied to start.
 */
subagents: Array<string>, };

export type AgentCall = { role: string,
/**
 * The agents that the caller works for.
 */
above: Array<string>,
/**
 * Another extension's subagent has none, and so only the rules for all agents.
 */
agent?: string, tool: string, target: CallTarget, isOnHost: boolean,
/**
 * The caller's working directory in the sandbox, if it is on a copy of its own.
 */
copyCwd?: string, };

export type CallTarget = { "kind": "command", line: string, } | { "kind": "path", path: string, pattern?: string, } | { "kind": "agent", name: string, } | { "kind": "sandboxedTool" } | { "kind": "hostTool" } | { "kind": "delegation" };

export type Verdict = { action: "allow" | "ask" | "deny", reasons: Array<string>,
/**
 * What a yes for the session would approve, in words.
 */
approvals: Array<string>,
/**
 * The call is to be sent as read-only.
 */
isConfined: boolean,
/**
 * It delegates, and neither a rule nor an approval names its tool.
 */
lacksConsent: boolean, };

export type Remember = "session" | "always";

export type Reply = { "kind": "failed", message: string, } | { "kind": "text", truncation: Truncation | null, limitReached: number | null, linesTruncated: boolean, } | { "kind": "image", mimeType: ImageType, } | { "kind": "listing" } | { "kind": "edited", textBytes: number, diffBytes: number, firstChangedLine: number | null, } | { "kind": "ran", exitCode: number, textBytes: number, state: OutputState, outputTruncated: boolean, wallTimeSeconds: number, } | { "kind": "exited", exitCode: number, };

export type Truncation = { truncatedBy: TruncatedBy, totalLines: number, totalBytes: number, outputLines: number, outputBytes: number, lastLinePartial: boolean, firstLineExceedsLimit: boolean, };

export type TruncatedBy = "lines" | "bytes";

export type OutputState = { truncation: Truncation | null, saved: SavedOutput | null, };

export type SavedOutput = { "path": string } | { "error": string };

export type ImageType = "image/jpeg" | "image/png" | "image/gif" | "image/webp" | "image/bmp";
