// The tables of awkward calls and of departures, on any pair of twins.
import assert from "node:assert/strict";
import type { TestContext } from "node:test";
import type { Call } from "../support/index.ts";
import { bashCases } from "./bash-cases.ts";
import { find, grep, named } from "./case.ts";
import { assertSame, parseSearch } from "./compare.ts";
import { departures } from "./departures.ts";
import { fileCases } from "./file-cases.ts";
import { searchCases } from "./search-cases.ts";
import type { Outcome, Tree, Twins } from "./twins.ts";

/** Runs the calls on Pi's side and then on ours. Gives the calls with Pi's outcomes, and each difference. */
export async function compare(twins: Twins, tree: Tree, calls: Iterable<Call>) {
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

export async function checkTable(t: TestContext, twins: Twins): Promise<void> {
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
}
