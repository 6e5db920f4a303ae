// Real Pi over RPC, with the scripted model.
import { readFileSync } from "node:fs";
import { type Call, script, type ToolResult, toolResult } from "./calls.ts";
import { type PiRecord, Rpc } from "./rpc.ts";
import { matches } from "./wait.ts";

export interface Turn {
	/** In the order of the calls. It settles when the turn is over. */
	results: Promise<ToolResult[]>;
	/** The partial results so far. */
	updates(): ToolResult[];
	untilOutput(wanted: string | RegExp): Promise<unknown>;
	/** Pi has begun the first call. */
	started(): Promise<unknown>;
}

export interface Dialog {
	method: "confirm" | "select" | "input" | "editor";
	title: string;
	message?: string;
	options?: string[];
	/** A boolean answers a confirmation, a string anything else, and nothing dismisses it. */
	answer(value?: boolean | string): void;
}

export interface ShellResult {
	/** Why Pi refused to run the command at all. */
	error?: string;
	output: string;
	exitCode?: number;
	cancelled?: boolean;
	truncated?: boolean;
	fullOutputPath?: string;
}

const DIALOGS = ["confirm", "select", "input", "editor"];

export class Pi extends Rpc {
	readonly #modelRecord: string;
	#dialogsTaken = 0;

	constructor(args: string[], cwd: string, env: NodeJS.ProcessEnv, modelRecord: string) {
		super(args, cwd, { SCRIPTED_MODEL_RECORD: modelRecord, ...env });
		this.#modelRecord = modelRecord;
	}

	/** One turn with one call. */
	async call(name: string, args: object): Promise<ToolResult> {
		return (await this.calls([name, args]))[0];
	}

	/** One turn with these calls at once. */
	calls(...calls: Call[]): Promise<ToolResult[]> {
		return this.startSteps(calls).results;
	}

	/** Starts a turn with one call, without waiting. */
	start(name: string, args: object): Turn & { result: Promise<ToolResult> } {
		const turn = this.startSteps([[name, args]]);
		return { ...turn, result: mayBeIgnored(turn.results.then(([result]) => result)) };
	}

	/** Starts a turn of several steps, each a list of calls made at once. */
	startSteps(...steps: Call[][]): Turn {
		const { prompt, ids } = script(steps);
		const from = this.records.length;
		const events = (type: string) =>
			this.records.slice(from).filter((record) => record.type === type && ids.includes(record.toolCallId));
		const updates = () =>
			events("tool_execution_update").map((event) => toolResult(event.partialResult, false));
		const finish = async () => {
			await this.request({ type: "prompt", message: prompt });
			await this.untilRecord(({ type }) => type === "agent_settled", from, "the turn's end");
			const ends = events("tool_execution_end");
			// An abort leaves later calls unmade.
			return ids
				.flatMap((id) => ends.filter(({ toolCallId }) => toolCallId === id))
				.map(({ result, isError }) => toolResult(result, isError));
		};
		return {
			results: mayBeIgnored(finish()),
			updates,
			untilOutput: (wanted) =>
				this.watch(() => updates().some(({ text }) => matches(text, wanted)), `the output ${wanted}`),
			started: () => this.watch(() => events("tool_execution_start")[0], "the call's start"),
		};
	}

	/** One turn with no call. */
	async chat(): Promise<void> {
		await this.startSteps().results;
	}

	/** What the model was last sent. */
	get seenByModel(): { systemPrompt: string; tools: PiRecord[]; messages: PiRecord[] } {
		return JSON.parse(readFileSync(this.#modelRecord, "utf8"));
	}

	/** The user's `!`, or with `excludeFromContext` `!!`. */
	async shell(command: string, options: { excludeFromContext?: boolean } = {}): Promise<ShellResult> {
		const response = await this.send({ type: "bash", command, ...options });
		return response.success ? response.data : { output: "", error: response.error };
	}

	/** A slash command, also in mid-turn. It settles when the handler returns, so answer its dialog first. */
	command(line: string): Promise<unknown> {
		return mayBeIgnored(this.request({ type: "prompt", message: line }));
	}

	abort(): Promise<unknown> {
		return this.request({ type: "abort" });
	}

	abortShell(): Promise<unknown> {
		return this.request({ type: "abort_bash" });
	}

	reload(): Promise<unknown> {
		return this.command("/reload-for-test");
	}

	newSession(): Promise<unknown> {
		return this.request({ type: "new_session" });
	}

	switchSession(sessionPath: string): Promise<unknown> {
		return this.request({ type: "switch_session", sessionPath });
	}

	/** Pi writes the file only once the model has answered. */
	async sessionFile(): Promise<string> {
		return (await this.request({ type: "get_state" })).sessionFile;
	}

	async entries(): Promise<PiRecord[]> {
		return (await this.request({ type: "get_entries" })).entries;
	}

	/** Each text that pi-sbx's footer has had. */
	get footers(): (string | undefined)[] {
		return this.#shown("setStatus").flatMap(({ statusKey, statusText }) =>
			statusKey === "pi-sbx" ? [statusText] : [],
		);
	}

	get footer(): string | undefined {
		return this.footers.at(-1);
	}

	/** Waits until the footer is this, or has been since the call, or since `footers[since]`. */
	untilFooter(wanted: string | RegExp, since = Math.max(this.footers.length - 1, 0)): Promise<string> {
		const probe = () => this.footers.slice(since).find((text) => matches(text, wanted));
		return this.watch(probe, `the footer ${wanted}`);
	}

	/** Waits until tools run in this sandbox, and fails at once if the footer says that it failed. */
	async ready(name = "box"): Promise<this> {
		const since = this.footers.length;
		const hasFailed = () => this.footers.length > since && this.footer === `sbx: failed: ${name}`;
		await this.watch(() => this.footer === `sbx: ${name}` || hasFailed(), `${name} to be ready`);
		if (hasFailed()) throw new Error(`${name} failed: ${(await this.untilNotice(/./, "warning")).message}`);
		return this;
	}

	get notices(): { message: string; level: string }[] {
		return this.#shown("notify").map(({ message, notifyType }) => ({ message, level: notifyType ?? "info" }));
	}

	get warnings(): string[] {
		return this.notices.flatMap(({ message, level }) => (level === "info" ? [] : [message]));
	}

	/** The first notice that fits, earlier ones included. */
	untilNotice(wanted: string | RegExp, level?: string): Promise<{ message: string; level: string }> {
		const probe = () =>
			this.notices.find(
				(notice) => matches(notice.message, wanted) && notice.level === (level ?? notice.level),
			);
		return this.watch(probe, `the notice ${wanted}`);
	}

	/** Each dialog that Pi has opened. */
	get dialogs(): Dialog[] {
		return this.#shown(...DIALOGS).map(({ id, method, title, message, options }) => {
			const answer = (value?: boolean | string) => {
				const key = typeof value === "boolean" ? "confirmed" : "value";
				this.write({
					type: "extension_ui_response",
					id,
					[key]: value,
					cancelled: value === undefined || undefined,
				});
			};
			return { method, title, message, options, answer };
		});
	}

	/** The next dialog that this method has not returned yet. */
	nextDialog(): Promise<Dialog> {
		const index = this.#dialogsTaken++;
		return this.watch(() => this.dialogs[index], "a dialog");
	}

	#shown(...methods: string[]): PiRecord[] {
		return this.records.filter(
			({ type, method }) => type === "extension_ui_request" && methods.includes(method),
		);
	}
}

/** Keeps a promise that a test abandons on purpose from failing the run. Awaiting it still throws. */
function mayBeIgnored<T>(promise: Promise<T>): Promise<T> {
	promise.catch(() => {});
	return promise;
}
