/** Pi's read, on one file of the host and through no link. */

import { closeSync, createReadStream, fstatSync, readFileSync } from "node:fs";
import {
	type AgentToolResult,
	createReadToolDefinition,
	detectSupportedImageMimeTypeFromFile,
	type ExtensionToolContext,
	type ReadToolInput,
} from "@earendil-works/pi-coding-agent";
import type { ToolSettings } from "../tools/pi-tools.ts";
import { openExactly } from "./files.ts";

const MOST_BYTES_AT_ONCE = 64 * 1024 * 1024;

export async function readExactly(
	file: string,
	input: ReadToolInput,
	settings: ToolSettings,
	signal: AbortSignal | undefined,
	context: ExtensionToolContext,
): Promise<AgentToolResult<unknown>> {
	const descriptor = openExactly(file);
	try {
		const opened = `/dev/fd/${descriptor}`;
		const operations = {
			access: async () => {},
			detectImageMimeType: () => detectSupportedImageMimeTypeFromFile(opened),
			createReadStream: () => createReadStream(opened, { start: 0 }),
			readFile: async () => {
				if (fstatSync(descriptor).size > MOST_BYTES_AT_ONCE)
					throw new Error(`${file} is too large to read whole.`);
				return readFileSync(opened);
			},
		};
		const tool = createReadToolDefinition(context.cwd, { ...settings, operations });
		return await tool.execute("", input, signal, undefined, context);
	} finally {
		closeSync(descriptor);
	}
}
