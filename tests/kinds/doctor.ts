import assert from "node:assert/strict";
import { controller, type World } from "../support/index.ts";

/** Runs the doctor on a sandbox, and returns what it printed. */
export async function assertDoctor(
	world: World,
	name: string,
	code: number,
	wanted: RegExp,
	env = {},
): Promise<string> {
	const { stdout, ...ended } = await world.run(controller, ["doctor", "--", name], { env });
	assert.match(stdout, wanted);
	assert.equal(ended.code, code, stdout);
	return stdout;
}
