/** Defines the seven tools that replace Pi's own. */

import type { ExtensionAPI, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { type TObject, type TSchema, Type } from "typebox";
import { isRouted, TOOL_NAMES, type ToolName } from "./names.ts";
import { piTool } from "./pi-tools.ts";
import { withoutPreview, withSanitizedResult } from "./rendering.ts";
import { type Caller, type Routing, route } from "./route.ts";

const EXECUTION_TARGET = Type.Optional(
	Type.Unsafe<"sandbox" | "host">({
		type: "string",
		enum: ["sandbox", "host"],
		description: 'Where to run (default: "sandbox"). "host" needs the user\'s approval for each call.',
	}),
);

export function routedTool(routing: Routing, name: ToolName, caller: Caller): ToolDefinition<TObject> {
	const original = piTool(name);
	const target = caller.staysInside ? {} : { execution_target: EXECUTION_TARGET };
	return {
		...original,
		...(name === "edit" && withoutPreview(original)),
		...((name === "edit" || name === "write") && withSanitizedResult(original)),
		parameters: Type.Object({ ...original.parameters.properties, ...target } as TObject["properties"]),
		execute: route(routing, name, caller),
	};
}

/** Registers the tools and returns their schemas. A schema tells our tool from another extension's. */
export function registerTools(pi: ExtensionAPI, routing: Routing, caller: Caller): Record<ToolName, TSchema> {
	const schemas = {} as Record<ToolName, TSchema>;
	for (const name of TOOL_NAMES) {
		const tool = routedTool(routing, name, caller);
		schemas[name] = tool.parameters;
		// Pi's own list decides which are active; registering would otherwise add grep, find and ls.
		pi.registerTool({ ...tool, defaultActive: false });
	}
	return schemas;
}

/** Returns whether the tool of a name is the one that was registered. An extension that loads earlier can replace it. */
export function ownerCheck(pi: ExtensionAPI, schemas: Record<ToolName, TSchema>): (name: string) => boolean {
	return (name) =>
		isRouted(name) && pi.getAllTools().find((tool) => tool.name === name)?.parameters === schemas[name];
}
