/** Gives the worker's answers the shape of Pi's results. The controller has checked them. */

import {
	type AgentToolResult,
	createLsToolDefinition,
	createReadToolDefinition,
	DEFAULT_MAX_BYTES,
	DEFAULT_MAX_LINES,
	type ExtensionContext,
	type ExtensionToolContext,
	type TruncationResult,
} from "@earendil-works/pi-coding-agent";
import type { OutputState, Truncation } from "../generated.ts";
import type { Answer } from "../link/controller.ts";
import type { ToolSettings } from "./pi-tools.ts";

type Result = AgentToolResult<unknown>;

/** What Pi's own tools need to know of a call in order to finish its result. */
interface Caller {
	context: ExtensionContext;
	signal?: AbortSignal;
}

/** A path for Pi's tools to resolve when their operations are in memory. It exists, so they try no other. */
const NOWHERE = "/";

function expect<Kind extends Answer["reply"]["kind"]>(
	{ reply }: Answer,
	kind: Kind,
): Extract<Answer["reply"], { kind: Kind }> {
	if (reply.kind !== kind) throw new Error(`The controller answered with "${reply.kind}", not "${kind}".`);
	return reply as Extract<Answer["reply"], { kind: Kind }>;
}

function piTruncation(truncation: Truncation, text: Buffer, maxLines: number): TruncationResult {
	const content = text.toString("utf8", 0, truncation.outputBytes);
	return { content, truncated: true, ...truncation, maxLines, maxBytes: DEFAULT_MAX_BYTES };
}

export function readResult(answer: Answer): Result {
	const { truncation } = expect(answer, "text");
	const text = answer.body.toString();
	const details = truncation
		? { truncation: piTruncation(truncation, answer.body, DEFAULT_MAX_LINES) }
		: undefined;
	return { content: [{ type: "text", text }], details, structuredContent: text };
}

/** Builds the result of write, grep or find. `limitField` is the tool's name for the limit that it reached. */
export function textResult(answer: Answer, limitField = "limitReached"): Result {
	const { truncation, limitReached, linesTruncated } = expect(answer, "text");
	const details = {
		...(limitReached !== null && { [limitField]: limitReached }),
		...(truncation && { truncation: piTruncation(truncation, answer.body, Number.MAX_SAFE_INTEGER) }),
		...(linesTruncated && { linesTruncated }),
	};
	return {
		content: [{ type: "text", text: answer.body.toString() }],
		details: Object.keys(details).length > 0 ? details : undefined,
	};
}

export function editResult(answer: Answer): Result {
	const { textBytes, diffBytes, firstChangedLine } = expect(answer, "edited");
	const { body } = answer;
	return {
		content: [{ type: "text", text: body.toString("utf8", 0, textBytes) }],
		details: {
			diff: body.toString("utf8", textBytes, textBytes + diffBytes),
			patch: body.toString("utf8", textBytes + diffBytes),
			firstChangedLine: firstChangedLine ?? undefined,
		},
	};
}

/** Has Pi's read convert and resize the image. Pi exports that code only as a whole tool. */
export function imageResult(
	image: Buffer,
	mimeType: string,
	settings: ToolSettings,
	{ signal, context }: Caller,
): Promise<Result> {
	const operations = {
		access: async () => {},
		readFile: async () => image,
		detectImageMimeType: async () => mimeType,
	};
	const tool = createReadToolDefinition(NOWHERE, { autoResizeImages: settings.autoResizeImages, operations });
	return tool.execute("", { path: NOWHERE }, signal, undefined, context as ExtensionToolContext);
}

/** Has Pi's ls format the listing. It sorts in the host's locale before it applies the limit. */
export function listingResult(
	listing: Buffer,
	limit: number | undefined,
	{ signal, context }: Caller,
): Promise<Result> {
	const entries = listing.toString().split("\0").slice(0, -1);
	const kinds = new Map(entries.map((entry) => [NOWHERE + entry.slice(1), entry[0]]));
	const stat = (path: string): { isDirectory(): boolean } => {
		const kind = path === NOWHERE ? "d" : kinds.get(path);
		if (kind !== "d" && kind !== "f") throw new Error("Pi leaves out what it cannot stat.");
		return { isDirectory: () => kind === "d" };
	};
	const operations = { exists: () => true, stat, readdir: () => entries.map((entry) => entry.slice(1)) };
	const tool = createLsToolDefinition(NOWHERE, { operations });
	return tool.execute("", { path: NOWHERE, limit }, signal, undefined, context as ExtensionToolContext);
}

function outputDetails(text: Buffer, { truncation, saved }: OutputState): Record<string, unknown> {
	return {
		truncation: truncation ? piTruncation(truncation, text, DEFAULT_MAX_LINES) : undefined,
		...(saved && ("path" in saved ? { fullOutputPath: saved.path } : { fullOutputError: saved.error })),
	};
}

export function bashUpdate(text: Buffer, state: OutputState): Result {
	return { content: [{ type: "text", text: text.toString() }], details: outputDetails(text, state) };
}

/** Builds a command's result. `notes` follow its output. */
export function bashResult(answer: Answer, notes: string): Result {
	const { exitCode, textBytes, state, outputTruncated, wallTimeSeconds } = expect(answer, "ran");
	const { body } = answer;
	const saved = outputTruncated && state.saved;
	const text = body.toString("utf8", 0, textBytes);
	return {
		content: [{ type: "text", text: text + notes }],
		details: state.truncation ? outputDetails(body, state) : undefined,
		structuredContent: {
			output: body.toString("utf8", textBytes),
			truncated: outputTruncated,
			...(saved && ("path" in saved ? { full_output_path: saved.path } : { full_output_error: saved.error })),
			exit_code: exitCode,
			wall_time_seconds: wallTimeSeconds,
		},
		...(exitCode !== 0 && { isError: true }),
	};
}
