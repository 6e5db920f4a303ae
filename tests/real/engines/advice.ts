// Doing what a message says.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { assertDoctor } from "../../kinds/doctor.ts";
import type { Call, World } from "../../support/index.ts";
import type { Pi } from "../../support/pi.ts";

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

/** Writes a file, and returns a call for which the worker has to hold it several times over. */
export function largeEdit(world: World, mebibytes = MEMORY_MIB): Call {
	writeFileSync(world.path("large"), `old${"x".repeat((mebibytes << 20) - 5)}\r\n`);
	return ["edit", { path: "large", edits: [{ oldText: "old", newText: "new" }] }];
}

/** A large edit is refused. One within the limit is not, and kills the worker if files have taken the memory. */
export async function runOutOfMemory(world: World, pi: Pi): Promise<string> {
	const refusal = `over the limit of 3.0MB in a sandbox with ${MEMORY_MIB}.0MB of memory`;
	assert.match((await pi.call(...largeEdit(world))).text, RegExp(refusal));
	await pi.shell(`head -c ${MEMORY_MIB - 14}M /dev/zero >/dev/shm/ballast`);
	return (await pi.call(...largeEdit(world, 3))).text;
}
