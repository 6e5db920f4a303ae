/** Replaces Pi's seven tools, and decides for each call where it goes. */

import type { ExtensionAPI, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { type TObject, type TSchema, Type } from "typebox";
import type { ToolInputs } from "../api.ts";
import type { Changes } from "../guards/changes.ts";
import { runPinned } from "../host/pinned-tools.ts";
import type { CurrentSession } from "../session.ts";
import { TOOL_NAMES, type ToolName } from "./names.ts";
import { piTool, toolSettings } from "./pi-tools.ts";
import { withoutPreview, withSanitizedResult } from "./rendering.ts";
import { runForModel } from "./sandboxed.ts";

type Definition = ToolDefinition<TObject>;

const EXECUTION_TARGET = Type.Optional(
	Type.Unsafe<"sandbox" | "host">({
		type: "string",
		enum: ["sandbox", "host"],
		description: 'Where to run (default: "sandbox"). "host" needs the user\'s approval for each call.',
	}),
);

/** Registers the tools and returns their schemas. A schema tells our tool from another extension's. */
export function registerTools(
	pi: ExtensionAPI,
	current: CurrentSession,
	changes: Changes,
): Record<ToolName, TSchema> {
	const schemas = {} as Record<ToolName, TSchema>;
	for (const name of TOOL_NAMES) {
		const original = piTool(name);
		const parameters = Type.Object({ ...original.parameters.properties, execution_target: EXECUTION_TARGET });
		schemas[name] = parameters;
		pi.registerTool<TObject>({
			...original,
			...(name === "edit" && withoutPreview(original)),
			...((name === "edit" || name === "write") && withSanitizedResult(original)),
			parameters,
			// Pi's own list decides which are active; registering would otherwise add grep, find and ls.
			defaultActive: false,
			execute: route(pi, name, current, changes),
		});
	}
	return schemas;
}

function route(
	pi: ExtensionAPI,
	name: ToolName,
	current: CurrentSession,
	changes: Changes,
): Definition["execute"] {
	return async (id, { execution_target: target, ...given }, signal, onUpdate, context) => {
		const session = current();
		const { router, approvals, grants, offers } = session;
		if (router.choice.host || target === "host") {
			// The input is copied, since other extensions can still reach the original while the dialog is open.
			const input = structuredClone(given);
			const settings = toolSettings(pi);
			await changes.catchUp();
			const shown = await approvals.obtain({ tool: name, input, settings }, signal);
			if (name === "bash" || name === "write" || name === "edit") await session.turns.beforeHostCall();
			const result = await (shown === undefined
				? piTool(name, settings).execute(id, input, signal, onUpdate, context)
				: runPinned(name, input as ToolInputs[ToolName], {
						target: shown,
						settings,
						context,
						signal,
						onUpdate,
					})
			).finally(changes.catchUp);
			grants.noteHostResult(result);
			return result;
		}
		const input = given as ToolInputs[ToolName];
		const granted = name === "read" && grants.read(input as ToolInputs["read"], signal, context);
		return granted || runForModel(name, input, { pi, services: session, context, signal, onUpdate }, offers);
	};
}
