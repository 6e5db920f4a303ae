/** Pi's own tools on the host, restricted to the one real path that the user was shown. */

import { closeSync, constants, createReadStream, fstatSync, readFileSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { pathToFileURL } from "node:url";
import {
	type AgentToolResult,
	type AgentToolUpdateCallback,
	createBashToolDefinition,
	createEditToolDefinition,
	createReadToolDefinition,
	createWriteToolDefinition,
	detectSupportedImageMimeTypeFromFile,
	type ExtensionToolContext,
} from "@earendil-works/pi-coding-agent";
import type { ToolInputs } from "../api.ts";
import type { ToolName } from "../tools/names.ts";
import { piTool, type ToolSettings } from "../tools/pi-tools.ts";
import {
	closing,
	makeFolders,
	openNoFollow,
	openRegularFile,
	pinFolder,
	readRegularFile,
	whileUnmoved,
} from "./no-follow.ts";

const MAX_BYTES_AT_ONCE = 64 * 1024 * 1024;

export interface PinnedCall {
	/** The approved path, with no symlink in it. For a command, it is the working directory. */
	target: string;
	settings: ToolSettings;
	context: ExtensionToolContext;
	signal?: AbortSignal;
	onUpdate?: AgentToolUpdateCallback<unknown>;
}

type Result = Promise<AgentToolResult<unknown>>;

export function runPinned<Name extends ToolName>(
	name: Name,
	input: ToolInputs[Name],
	call: PinnedCall,
): Result {
	return TOOLS[name](input, call);
}

const TOOLS: { [Name in ToolName]: (input: ToolInputs[Name], call: PinnedCall) => Result } = {
	async read(input, { target, settings, context, signal }) {
		const descriptor = openRegularFile(target);
		try {
			const opened = `/dev/fd/${descriptor}`;
			const operations = {
				access: async () => {},
				detectImageMimeType: () => detectSupportedImageMimeTypeFromFile(opened),
				createReadStream: () => createReadStream(opened, { start: 0 }),
				readFile: async () => {
					if (fstatSync(descriptor).size > MAX_BYTES_AT_ONCE)
						throw new Error(`${target} is too large to read whole.`);
					return readFileSync(opened);
				},
			};
			const tool = createReadToolDefinition(context.cwd, { ...settings, operations });
			return await tool.execute("", input, signal, undefined, context);
		} finally {
			closeSync(descriptor);
		}
	},

	write(input, { target, context, signal }) {
		const operations = { mkdir: async () => makeFolders(dirname(target)), writeFile: writerOf(target) };
		return createWriteToolDefinition(context.cwd, { operations }).execute(
			"",
			input,
			signal,
			undefined,
			context,
		);
	},

	edit(input, { target, context, signal }) {
		const operations = {
			access: async () => closeSync(openNoFollow(target, constants.O_RDWR)),
			readFile: async () => readRegularFile(target),
			writeFile: writerOf(target),
		};
		return createEditToolDefinition(context.cwd, { operations }).execute(
			"",
			input,
			signal,
			undefined,
			context,
		);
	},

	grep: (input, call) => search("grep", input, call),
	find: (input, call) => search("find", input, call),
	ls: (input, call) => search("ls", input, call),

	async bash(input, { target, settings, context, signal, onUpdate }) {
		const folder = pinFolder(target);
		try {
			const tool = createBashToolDefinition("/", {
				...settings,
				spawnHook: (spawn) => ({ ...spawn, cwd: folder.path }),
			});
			return await tool.execute("", input, signal, onUpdate, context);
		} finally {
			folder.close();
		}
	},
};

function search(name: ToolName, input: object, { target, context, signal }: PinnedCall): Result {
	// The path is given as a URL, since Pi rewrites the unusual spaces in a plain path.
	const path = pathToFileURL(target).href;
	return whileUnmoved(target, () => piTool(name).execute("", { ...input, path }, signal, undefined, context));
}

function writerOf(target: string): (path: string, content: string) => Promise<void> {
	const flags = constants.O_WRONLY | constants.O_CREAT | constants.O_TRUNC;
	return async (_path, content) =>
		closing(openNoFollow(target, flags), (file) => writeFileSync(file, content));
}
