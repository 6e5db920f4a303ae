/** The variable by which a Pi that another extension starts as a subagent gets its parent's sandbox. */

import { join, relative } from "node:path";
import { type Static, Type } from "typebox";
import { Value } from "typebox/value";
import { isWithin, realPath } from "../host/files.ts";
import { visible } from "../text.ts";

export const PARENT_VARIABLE = "PI_SBX_PARENT";

const PARENT = Type.Object({
	version: Type.Literal(1),
	/** Missing while the parent is still looking for a sandbox. */
	which: Type.Optional(Type.String()),
	/** With its symlinks resolved. */
	workspace: Type.String(),
	sandboxCwd: Type.Optional(Type.String()),
	strict: Type.Boolean(),
	/** The id of the parent's private copy. */
	copy: Type.Optional(Type.String()),
	role: Type.Optional(Type.String()),
});

export type Parent = Static<typeof PARENT>;

/** Throws, with the cause and the fix, if the text is not the variable's value. */
export function parseParent(text: string): Parent {
	try {
		const value: unknown = JSON.parse(text);
		if (Value.Check(PARENT, value)) return value;
	} catch {
		// The message below covers it.
	}
	throw new Error(
		`${PARENT_VARIABLE} is not as this pi-sbx writes it. Use one version in both Pis, or unset it.`,
	);
}

/** Returns a subagent's working directory relative to the workspace. The model may have chosen it. */
export function folderIn(workspace: string, cwd: string): string {
	if (isWithin(realPath(cwd), workspace)) return relative(workspace, realPath(cwd));
	throw new Error(
		visible(
			`A subagent of a Pi that is sandboxed in ${workspace} cannot work in ${cwd}. Start it in that project.`,
		),
	);
}

/** The sandbox's working directory for a subagent in `cwd`. With a copy, the option says where that is kept. */
export function sandboxCwdFor({ workspace, sandboxCwd, copy }: Parent, cwd: string): string | undefined {
	const folder = folderIn(workspace, cwd);
	return folder === "" || copy !== undefined
		? sandboxCwd
		: `${sandboxCwd === undefined ? "./" : ""}${join(sandboxCwd ?? "", folder)}`;
}
