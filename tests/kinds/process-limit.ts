// What calls do when a sandbox reaches its limit on processes, on a real engine or a stand-in.
import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { until, writeFiles } from "../support/index.ts";
import type { Pi } from "../support/pi.ts";
import type { Process } from "../support/processes.ts";

export interface Limited {
	/** Where the test finds the working directory. */
	folder: string;
	/** The worker's. */
	processes(): Process[];
	/** Lets nothing more start. */
	lower(): Promise<unknown>;
	raise(): Promise<unknown>;
	/** Makes this the login profile, with no new process. */
	setProfile(text: string): void;
}

const REFUSAL = /has reached its limit on processes.*--pids-limit/;

export async function checkProcessLimit(pi: Pi, { folder, processes, lower, raise, setProfile }: Limited) {
	writeFiles(folder, { "a.txt": "one\n" });
	assert.equal((await pi.call("bash", { command: "echo ran" })).text, "ran\n");
	// A thread that is left from an earlier call would serve the file tools.
	await until(() => processes().every(({ pid }) => readdirSync(`/proc/${pid}/task`).length === 1));
	const since = pi.footers.length;

	await lower();
	setProfile("export GREETING=hello\n");
	// More than there are idle keepers, so that starting a keeper fails too.
	for (let count = 0; count < 4; count++) {
		assert.match((await pi.call("bash", { command: ": >refused" })).text, REFUSAL);
	}
	assert.match((await pi.call("write", { path: "refused", content: "" })).text, REFUSAL);
	assert.match((await pi.call("read", { path: "a.txt" })).text, REFUSAL);

	await raise();
	assert.equal((await pi.call("write", { path: "b.txt", content: "two\n" })).isError, false);
	assert.equal(
		(await pi.call("bash", { command: "cat a.txt b.txt; echo $GREETING" })).text,
		"one\ntwo\nhello\n",
	);
	assert.equal(existsSync(join(folder, "refused")), false, "a refused call ran later");
	assert.deepEqual(pi.footers.slice(since), []);
}
