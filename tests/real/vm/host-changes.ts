// Seeded turns of the host and the model on a few files, with a model of what each file must hold.
import assert from "node:assert/strict";
import {
	appendFileSync,
	existsSync,
	mkdirSync,
	readFileSync,
	renameSync,
	rmSync,
	writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { edit, grep, ls, read, write } from "../../parity/case.ts";
import { Dice } from "../../support/dice.ts";
import type { Caller } from "../../support/session.ts";

const NAMES = ["f", "a/f", "a/g", "a/b/f"];

/** Each is given a file whose folder exists, and a new line. */
const HOST_CHANGES: ((file: string, line: string, spare: string) => void)[] = [
	(file, line) => appendFileSync(file, line),
	(file, line) => writeFileSync(file, line),
	(file) => rmSync(file, { force: true }),
	(file, line, spare) => {
		writeFileSync(spare, line);
		renameSync(spare, file);
	},
	(file, line, spare) => {
		if (existsSync(file)) renameSync(file, spare);
		writeFileSync(file, line);
	},
];

export async function mixChangesAndCalls(call: Caller, workspace: string, seed: string, steps: number) {
	const dice = new Dice(seed);
	const [tree, attic] = ["tree", "attic"].map((name) => join(workspace, `${name}-${seed}`));
	mkdirSync(attic);
	const onHost = (file: string) => (existsSync(file) ? readFileSync(file, "utf8") : undefined);
	for (let step = 0; step < steps; step++) {
		const file = join(tree, dice.pick(NAMES));
		const [line, spare] = [`line ${step}.\n`, join(attic, String(step))];
		if (dice.chance(0.15) && existsSync(dirname(file))) renameSync(dirname(file), `${spare}-folder`);
		mkdirSync(dirname(file), { recursive: true });
		dice.pick(HOST_CHANGES)(file, line, spare);

		const before = onHost(file);
		const first = before?.split("\n")[0] ?? "absent";
		const edited = before?.replace(first, `edited ${step}.`);
		const found = before?.split("\n").slice(0, -1).length;
		const [made, isRight, after] = dice.pick([
			[read(file), ({ text, isError }) => (isError ? undefined : text) === before, before],
			[write(file, `written ${step}.\n`), ({ isError }) => !isError, `written ${step}.\n`],
			[edit(file, [first, `edited ${step}.`]), ({ isError }) => isError === !before, edited],
			[ls(dirname(file)), ({ text }) => text.split("\n").includes(file.at(-1)) === Boolean(before), before],
			[
				grep(".", { path: dirname(file), glob: `/${file.at(-1)}` }),
				({ text }) => text.match(/^\w:\d+: /gm)?.length === found,
				before,
			],
		]);
		const result = await call(...made);
		const where = `seed ${seed}, step ${step}: ${JSON.stringify({ made, before, text: result.text })}`;
		assert.ok(isRight(result), where);
		assert.equal(onHost(file), after, where);
	}
}
