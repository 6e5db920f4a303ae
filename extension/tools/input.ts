/** Checks a call that another extension makes. Pi validates the model's input, but not an extension's. */

import type { TSchema } from "typebox";
import { Value } from "typebox/value";
import { Failure } from "../link/failure.ts";
import { visible } from "../text.ts";
import { isRouted, type ToolName } from "./names.ts";

export function requireValid(schemas: Record<ToolName, TSchema>, name: string, input: unknown): void {
	const error = validationError(schemas, name, input);
	if (error) throw Failure.notRun(visible(`it is not a valid sandboxed call of "${name}": ${error}.`));
}

function validationError(
	schemas: Record<ToolName, TSchema>,
	name: string,
	input: unknown,
): string | undefined {
	if (!isRouted(name)) return "that is not one of Pi's seven tools";
	const [error] = Value.Errors(schemas[name], input);
	if (error) return `input${error.instancePath} ${error.message}`;
	const isForHost = (input as Record<string, unknown>).execution_target === "host";
	return isForHost ? "this API runs nothing on the host" : undefined;
}
