// Older releases of Pi, which the first run installs from npm in the tools folder.
import assert from "node:assert/strict";
import { existsSync, mkdirSync, mkdtempSync, renameSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { removeTree } from "./support/files.ts";
import { hostPath, toolsDir } from "./support/host.ts";
import { type Call, sandboxedPi, startingPi, succeed } from "./support/index.ts";
import { placeOf } from "./support/whereabouts.ts";

/** The oldest supported release that npm has, and the newest that is too old. */
const OLDEST = "1.9.1";
const TOO_OLD = "1.6.0";

const CALLS: Call[] = [
	["write", { path: "new", content: "one\n" }],
	["edit", { path: "a", edits: [{ oldText: "old", newText: "edited" }] }],
	["bash", { command: "touch ran; uname -n" }],
	["read", { path: "a" }],
	["grep", { pattern: "one" }],
	["find", { pattern: "n*" }],
	["ls", {}],
];

async function setupWith(version: string) {
	const folder = join(toolsDir, `pi-${version}`);
	if (!existsSync(folder)) {
		mkdirSync(toolsDir, { recursive: true });
		const draft = mkdtempSync(`${folder}.`);
		const options = ["--prefix", draft, "--ignore-scripts", "--no-audit", "--no-fund"];
		try {
			await succeed("npm", ["install", ...options, `@earendil-works/pi-coding-agent@${version}`], {
				env: { ...process.env, PATH: hostPath },
				timeout: 600_000,
			});
			renameSync(draft, folder);
		} finally {
			removeTree(draft);
		}
	}
	const cli = join(folder, "node_modules/.bin/pi");
	assert.equal((await succeed(process.execPath, [cli, "--version"])).trim(), version);
	return {
		files: { a: "old\n" },
		pi: { program: [process.execPath, cli], args: ["--tools", CALLS.map(([name]) => name).join()] },
	};
}

test(`Pi ${OLDEST} runs every tool in the sandbox, also after a reload`, async (t) => {
	const { pi } = await sandboxedPi(t, await setupWith(OLDEST));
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

test(`Pi ${TOO_OLD} is told to update, and runs nothing`, async (t) => {
	const { pi, world, sbx } = await startingPi(t, await setupWith(TOO_OLD));
	const message = /needs Pi 1\.6\.1 or later, and this is Pi 1\.6\.0\. Update Pi\./;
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
