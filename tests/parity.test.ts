// The same calls to Pi's own tools and to ours, through the extension, the controller and a sandbox.
// PI_SBX_PARITY_CALLS and PI_SBX_PARITY_SEED choose the random ones.
import assert from "node:assert/strict";
import { resolve } from "node:path";
import { test } from "node:test";
import { bashCases } from "./parity/bash-cases.ts";
import { find, grep, named } from "./parity/case.ts";
import { assertSame, parseSearch } from "./parity/compare.ts";
import { departures } from "./parity/departures.ts";
import { fileCases } from "./parity/file-cases.ts";
import { Random } from "./parity/random.ts";
import { home, searchCases } from "./parity/search-cases.ts";
import { type Outcome, obeyPermissions, openTwins, type Tree, type Twins } from "./parity/twins.ts";
import type { Call } from "./support/index.ts";

const RANDOM_CALLS = Number(process.env.PI_SBX_PARITY_CALLS ?? 600);
const FIRST_SEED = Number(process.env.PI_SBX_PARITY_SEED ?? 1);
const CALLS_PER_TREE = 50;

obeyPermissions();

/** Runs the calls on Pi's side and then on ours. Gives the calls with Pi's outcomes, and each difference. */
async function compare(twins: Twins, tree: Tree, calls: Iterable<Call>) {
	const steps: [Call, Outcome][] = [];
	twins.plant(tree);
	for (const call of calls) {
		const outcome = await twins.pi(call);
		// A departure that random calls cannot foresee. Pi has changed nothing.
		if (!outcome.result.text.includes("has a different line count")) steps.push([call, outcome]);
	}
	twins.plant(tree);
	const differences: string[] = [];
	for (const [step, [call, expected]] of steps.entries()) {
		const outcome = await twins.ours(call);
		try {
			assertSame(call, outcome, expected);
		} catch (error) {
			differences.push(
				`step ${step}, ${JSON.stringify(call).slice(0, 1000)}\n${error.message.slice(0, 2000)}`,
			);
		}
	}
	return { steps, differences };
}

test("the sandboxed tools give Pi's results", async (t) => {
	const twins = await openTwins(t, home);

	for (const [name, { calls, ...tree }] of Object.entries({ ...fileCases, ...searchCases, ...bashCases })) {
		await t.test(name, async () => {
			const list = typeof calls === "function" ? calls(twins.workspace) : calls;
			const { steps, differences } = await compare(twins, tree, list);
			assert.equal(steps.length, list.length);
			if (differences.length > 0) assert.fail(differences.slice(0, 8).join("\n\n"));
		});
	}

	for (const [name, { call, text, after, ...tree }] of Object.entries(departures)) {
		await t.test(`unlike in Pi, ${name}`, async () => {
			twins.plant(tree);
			const pi = await twins.pi(call);
			twins.plant(tree);
			const ours = await twins.ours(call);
			(typeof text === "string" ? assert.equal : assert.match)(ours.result.text, text);
			assert.equal(ours.files?.a?.replace(/^\d+ \d+ /, ""), after);
			assert.notDeepEqual([ours.result.text, ours.files], [pi.result.text, pi.files]);
		});
	}

	await t.test("grep and find come sorted, and a limit keeps the first rows", async () => {
		const names = Array.from(
			{ length: 600 },
			(_, index) => `d${index % 30}${index % 4 ? "/" : "."}${index}.x`,
		);
		twins.plant({ files: named(names) });
		const first = names.sort().slice(0, 500);
		const rows = async (call: Call) => parseSearch((await twins.ours(call)).result).rows;
		assert.deepEqual(await rows(find("*.x", { limit: 500 })), first);
		assert.deepEqual(
			await rows(grep("hit", { limit: 500 })),
			first.map((name) => `${name}:1: hit`),
		);
	});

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
