// Doing what a message says.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { assertDoctor } from "../../kinds/doctor.ts";
import type { Call, World } from "../../support/index.ts";

/** The words of what the message has in backquotes and starts so, with its placeholders filled in. */
export function advised(message: string, start: string, values: Record<string, string> = {}): string[] {
	const advice = message.split("`").find((part, index) => index % 2 === 1 && part.startsWith(start));
	assert.ok(advice, `No \`${start}…\` in: ${message}`);
	return advice.split(" ").map((word) => word.replace(/^[A-Z]+/, (name) => values[name] ?? name));
}

export const assertWorks = (world: World, name: string) => assertDoctor(world, name, 0, /round trip/);

export const MEMORY_MIB = 48;
/** A command that needs more than that. */
export const GREEDY = ["bash", "-c", "x=$(head -c 100M /dev/zero | tr '\\0' x); exec sleep infinity"];

/** Writes a file that is above that limit, and returns a call for which the worker has to hold it. */
export function largeEdit(world: World): Call {
	writeFileSync(world.path("large"), `old\n${`${"x".repeat(1023)}\n`.repeat((MEMORY_MIB + 16) << 10)}`);
	return ["edit", { path: "large", edits: [{ oldText: "old", newText: "new" }] }];
}
