// The same calls to Pi's own tools and to ours, through the extension, the controller and a sandbox.
// PI_SBX_PARITY_CALLS and PI_SBX_PARITY_SEED choose the random ones.
import assert from "node:assert/strict";
import { resolve } from "node:path";
import { test } from "node:test";
import { Random } from "./parity/random.ts";
import { home } from "./parity/search-cases.ts";
import { checkTable, compare } from "./parity/table.ts";
import { obeyPermissions, openTwins } from "./parity/twins.ts";
import { World } from "./support/index.ts";

const RANDOM_CALLS = Number(process.env.PI_SBX_PARITY_CALLS ?? 600);
const FIRST_SEED = Number(process.env.PI_SBX_PARITY_SEED ?? 1);
const CALLS_PER_TREE = 50;

obeyPermissions();

test("the sandboxed tools give Pi's results", async (t) => {
	const twins = await openTwins(new World(t), home);

	await checkTable(t, twins);

	await t.test("random calls on random trees", async (t) => {
		const tally: Record<string, number> = {};
		const failures: string[] = [];
		for (let seed = FIRST_SEED, made = 0; made < RANDOM_CALLS && failures.length < 10; seed++) {
			const random = new Random(String(seed));
			const calls = function* () {
				for (let step = 0; step < CALLS_PER_TREE; step++) {
					const call = random.call(twins.workspace);
					// Pi's own tools run on this machine.
					const path = resolve(twins.workspace, (call[1].path ?? "").replace(/^@/, ""));
					assert.ok(`${path}/`.startsWith(`${twins.workspace}/`), `${path} is outside the workspace`);
					yield call;
				}
			};
			const { steps, differences } = await compare(twins, random.tree(), calls());
			if (differences.length > 0) failures.push(`PI_SBX_PARITY_SEED=${seed}, ${differences[0]}`);
			made += steps.length;
			for (const [[name], { result }] of steps) {
				const kind = result.isError ? `${name} refused` : name;
				tally[kind] = (tally[kind] ?? 0) + 1;
			}
		}
		t.diagnostic(JSON.stringify(Object.fromEntries(Object.entries(tally).sort())));
		if (failures.length > 0) assert.fail(failures.join("\n\n"));
	});
});
