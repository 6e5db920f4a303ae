// Two older releases of Pi: the oldest that the README promises and npm has, and the one before that promise.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { checkAgents } from "./agents/tour.ts";
import { installed } from "./support/host.ts";
import { type Call, root, sandboxedPi, startingPi } from "./support/index.ts";
import { placeOf } from "./support/whereabouts.ts";

const PROMISED = /Pi ([\d.]+) or later/.exec(readFileSync(join(root, "README.md"), "utf8"))[1];

function versionOf(name: string): string {
	const manifest = installed(`${name}/node_modules/@earendil-works/pi-coding-agent/package.json`);
	return JSON.parse(readFileSync(manifest, "utf8")).version;
}

const CALLS: Call[] = [
	["write", { path: "new", content: "one\n" }],
	["edit", { path: "a", edits: [{ oldText: "old", newText: "edited" }] }],
	["bash", { command: "touch ran; uname -n" }],
	["read", { path: "a" }],
	["grep", { pattern: "one" }],
	["find", { pattern: "n*" }],
	["ls", {}],
];

/** The Pi that scripts/test has installed under this name. */
function setupWith(name: string) {
	const cli = installed(`${name}/node_modules/.bin/pi`);
	return {
		files: { a: "old\n" },
		pi: { program: [process.execPath, cli], args: ["--tools", CALLS.map(([name]) => name).join()] },
	};
}

test(`Pi ${versionOf("pi-oldest")} runs every tool in the sandbox, also after a reload`, async (t) => {
	const { pi } = await sandboxedPi(t, setupWith("pi-oldest"));
	const results = await pi.startSteps(...CALLS.map((call) => [call])).results;
	assert.deepEqual(
		results.map(({ text }) => text),
		[
			"Successfully wrote to new",
			"Successfully replaced 1 block(s) in a.",
			"box\n",
			"edited\n",
			"new:1: one",
			"new",
			"a\nnew\nran",
		],
	);
	await pi.reload();
	assert.equal(await placeOf(await pi.ready()), "box");
	assert.deepEqual(pi.warnings, []);
});

test(`Pi ${versionOf("pi-oldest")} runs subagents, roles and rules`, (t) =>
	checkAgents(t, setupWith("pi-oldest").pi.program));

test(`Pi ${versionOf("pi-too-old")} is told to update, and runs nothing`, async (t) => {
	const { pi, world, sbx } = await startingPi(t, setupWith("pi-too-old"));
	const message = new RegExp(`needs Pi ${PROMISED} or later.*${versionOf("pi-too-old")}.*Update Pi`);
	await pi.untilNotice(message, "warning");
	for (const renew of [() => {}, () => pi.reload()]) {
		await renew();
		const results = await pi.calls(...CALLS);
		assert.equal(results.length, CALLS.length);
		for (const { text } of results) assert.match(text, message);
		assert.match((await pi.shell("touch ran")).error ?? "", message);
	}
	assert.deepEqual(
		[existsSync(world.path("ran")), existsSync(world.path("new")), world.read("a"), sbx.invocations()],
		[false, false, "old\n", []],
	);
});
