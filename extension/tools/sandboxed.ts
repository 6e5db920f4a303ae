/** Turns each tool's input into a call to the worker. */

import type {
	AgentToolResult,
	AgentToolUpdateCallback,
	ExtensionAPI,
	ExtensionContext,
} from "@earendil-works/pi-coding-agent";
import type { ExecOptions, ToolInputs } from "../api.ts";
import type { BashOutput, Tool } from "../generated.ts";
import { inFolder, tidyPath } from "../host/files.ts";
import type { Answer, Request } from "../link/controller.ts";
import { Failure } from "../link/failure.ts";
import type { Services } from "../services.ts";
import type { ToolName } from "./names.ts";
import { Notes } from "./notes.ts";
import type { PathOffers } from "./offers.ts";
import { toolSettings, withPrefix } from "./pi-tools.ts";
import {
	bashResult,
	bashUpdate,
	editResult,
	imageResult,
	listingResult,
	readResult,
	textResult,
} from "./results.ts";

export interface Invocation {
	pi: ExtensionAPI;
	services: Services;
	context: ExtensionContext;
	signal?: AbortSignal;
	onUpdate?: AgentToolUpdateCallback<unknown>;
	/** Gets what the controller has to say of the call. With none, a file tool's result has no notes. */
	notes?: Notes;
	isReadOnly?: boolean;
	/** Where relative paths start and commands run, relative to the sandbox's working directory. */
	folder?: string;
}

/** How programs report what the kernel refuses a read-only command. */
const REFUSED = /Permission denied|Operation not permitted|EACCES|EPERM/i;
const READ_ONLY_NOTE =
	"This agent is read-only. A command can write only in $TMPDIR, and can set no mode or time even there.";

type Result = Promise<AgentToolResult<unknown>>;

export function runInSandbox<Name extends ToolName>(
	name: Name,
	input: ToolInputs[Name],
	invocation: Invocation,
): Result {
	return TOOLS[name](input, invocation);
}

/** The same for the model: a file tool's result ends with its notes, and a refusal may lead to a question. */
export async function runForModel<Name extends ToolName>(
	name: Name,
	input: ToolInputs[Name],
	invocation: Invocation,
	offers?: PathOffers,
): Result {
	const notes = new Notes();
	const retry = (): Result => runForModel(name, input, invocation);
	const offer = () => notes.allow && offers?.offer(notes.allow, retry, invocation.signal);
	let result: Awaited<Result>;
	try {
		result = await runInSandbox(name, input, { ...invocation, notes });
	} catch (error) {
		if (!(error instanceof Failure)) throw error;
		const retried = await offer();
		if (retried) return retried;
		throw new Failure(error.kind, error.message + notes.take());
	}
	const [text, last] = [notes.take(), result.content.at(-1)];
	if (text && last?.type === "text") last.text += text;
	return (await offer()) || result;
}

const TOOLS: { [Name in ToolName]: (input: ToolInputs[Name], invocation: Invocation) => Result } = {
	async read({ path, offset, limit }, invocation) {
		const answer = await call(invocation, path, {
			name: "read",
			offset: finite(offset),
			limit: finite(limit),
		});
		if (answer.reply.kind !== "image") return readResult(answer);
		return imageResult(answer.body, answer.reply.mimeType, toolSettings(invocation.pi), invocation);
	},

	async write({ path, content }, invocation) {
		return textResult(await call(invocation, path, { name: "write" }, Buffer.from(content)));
	},

	async edit({ path, edits }, invocation) {
		const texts = edits.map(({ oldText, newText }) => [Buffer.from(oldText), Buffer.from(newText)]);
		const spans = texts.map(([before, after]) => ({ oldBytes: before.length, newBytes: after.length }));
		return editResult(
			await call(invocation, path, { name: "edit", edits: spans }, Buffer.concat(texts.flat())),
		);
	},

	async grep({ pattern, path, glob, ignoreCase = false, literal = false, context, limit }, invocation) {
		const tool: Tool = {
			name: "grep",
			pattern,
			glob,
			ignoreCase,
			literal,
			context: finite(context),
			limit: finite(limit),
		};
		return textResult(await call(invocation, path, tool), "matchLimitReached");
	},

	async find({ pattern, path, limit }, invocation) {
		return textResult(
			await call(invocation, path, { name: "find", pattern, limit: finite(limit) }),
			"resultLimitReached",
		);
	},

	async ls({ path, limit }, invocation) {
		return listingResult((await call(invocation, path, { name: "ls" })).body, limit, invocation);
	},

	async bash({ command, timeout }, { pi, services, context, signal, onUpdate, isReadOnly, folder }) {
		const { router, unclaimedNotes } = services;
		onUpdate?.({ content: [], details: undefined });
		const request = commandRequest(services, context, withPrefix(command, toolSettings(pi)), "tail", timeout);
		let lastSeen: Buffer | undefined;
		const onSnapshot: Request["onSnapshot"] = (text, state) => {
			lastSeen = text;
			onUpdate?.(bashUpdate(text, state));
		};
		const notes = new Notes();
		const answer = await router
			.call({ ...request, path: inFolder(folder, ""), isReadOnly, signal, onSnapshot, notes })
			.catch(({ kind, message }: Failure) => {
				// An interrupted call has only its last snapshot. The worker puts the output in any other failure.
				const output = lastSeen && kind === "interrupted" ? `${lastSeen}\n\n` : "";
				throw new Failure(kind, output + message + notes.take(unclaimedNotes));
			});
		if (isReadOnly && REFUSED.test(answer.body.toString("latin1"))) notes.add(READ_ONLY_NOTE);
		return bashResult(answer, notes.take(unclaimedNotes));
	},
};

/** Runs a command and passes on all of its output, as `!` needs. */
export async function streamCommand(
	services: Services,
	command: string,
	options: ExecOptions & Pick<Invocation, "isReadOnly">,
	notes?: Notes,
): Promise<{ exitCode: number }> {
	const { signal, timeout, onData, isReadOnly } = options;
	const { reply } = await services.router.call({
		...commandRequest(services, services.context, command, "stream", timeout),
		signal,
		onData,
		notes,
		isReadOnly,
	});
	if (reply.kind !== "exited") throw new Error(`The controller answered a command with "${reply.kind}".`);
	return { exitCode: reply.exitCode };
}

function call(
	{ services, signal, notes, folder }: Invocation,
	path: string | undefined,
	tool: Tool,
	body?: Buffer,
): Promise<Answer> {
	return services.router.call({
		tool,
		path: inFolder(folder, tidyPath(path ?? "")),
		givenPath: path ?? "",
		body,
		signal,
		notes,
	});
}

function commandRequest(
	services: Services,
	context: ExtensionContext,
	command: string,
	output: BashOutput,
	timeout?: number,
): Request {
	// PI_SESSION_FILE is left out, because it is a path on the host.
	const variables = Object.entries({
		// Test runners and other programs shorten their output for an agent.
		AI_AGENT: "pi",
		PI_CODING_AGENT: "true",
		PI_SESSION_ID: context.sessionManager.getSessionId(),
		PI_PROVIDER: context.model?.provider,
		PI_MODEL: context.model?.id,
		PI_REASONING_LEVEL: context.thinkingLevel,
	}).filter((entry): entry is [string, string] => Boolean(entry[1]));
	// A timeout that is not finite is sent as 0. The worker refuses 0 with Pi's message for both.
	const seconds =
		timeout === undefined ? services.options.timeoutSeconds : Number.isFinite(timeout) ? timeout : 0;
	return {
		tool: { name: "bash", timeout: seconds, variables, output },
		path: "",
		givenPath: "",
		body: Buffer.from(command),
	};
}

/** Clamps a number to a finite one. JSON has no infinity. */
function finite(value: number | undefined): number | undefined {
	return value === undefined ? undefined : Math.max(-Number.MAX_VALUE, Math.min(value, Number.MAX_VALUE));
}
