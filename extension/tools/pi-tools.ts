/** Pi's own tools: the source of our schemas and rendering, and what a host call runs. */

import {
	createBashToolDefinition,
	createEditToolDefinition,
	createFindToolDefinition,
	createGrepToolDefinition,
	createLsToolDefinition,
	createReadToolDefinition,
	createWriteToolDefinition,
	type ExtensionAPI,
	type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import type { TObject } from "typebox";
import { hostPath } from "../host/files.ts";
import type { ToolName } from "./names.ts";

/** The settings that Pi gives its own tools, but not those that replace them. */
export interface ToolSettings {
	commandPrefix?: string;
	shellPath?: string;
	autoResizeImages?: boolean;
}

export function toolSettings(pi: ExtensionAPI): ToolSettings {
	const { shellCommandPrefix, shellPath, images } = pi.getSettings();
	return {
		commandPrefix: shellCommandPrefix,
		shellPath: shellPath?.startsWith("~/") ? hostPath(shellPath, "/") : shellPath,
		autoResizeImages: images?.autoResize,
	};
}

export function withPrefix(command: string, { commandPrefix }: ToolSettings): string {
	return commandPrefix ? `${commandPrefix}\n${command}` : command;
}

/** Creates Pi's own tool. Its working directory comes from the context of each call. */
export function piTool(name: ToolName, settings: ToolSettings = {}): ToolDefinition<TObject> {
	const create = {
		bash: () => createBashToolDefinition("/", settings),
		read: () => createReadToolDefinition("/", settings),
		write: () => createWriteToolDefinition("/"),
		edit: () => createEditToolDefinition("/"),
		grep: () => createGrepToolDefinition("/"),
		find: () => createFindToolDefinition("/"),
		ls: () => createLsToolDefinition("/"),
	}[name];
	return create() as unknown as ToolDefinition<TObject>;
}
