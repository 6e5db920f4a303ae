// File system calls in a search, by strace: the worker's beside those of Pi's rg and fd.
import { appendFileSync, readFileSync, statSync } from "node:fs";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { hostPath, standIn } from "../tests/support/host.ts";
import { World, which } from "../tests/support/index.ts";
import { copyPackages } from "./support/corpus.ts";
import { job, SMALL_FILES } from "./support/jobs.ts";
import { against, figure, table } from "./support/report.ts";
import { withRig } from "./support/rig.ts";

const CALLS = "%file,%fstat,getdents64,read,pread64,close";
const scratch = new World();
const log = join(scratch.root, "calls.log");
appendFileSync(log, "");
const traced = (program: string): string =>
	`#!/bin/sh\nexec '${which("strace")}' -f -qq -s0 -e signal=none -e trace=${CALLS} -A -o '${log}' '${program}' "$@"\n`;
// The stand-in's first exec starts the sandbox, so strace follows it to the worker.
const bin = scratch.folder("traced", {
	sbx: traced(standIn),
	rg: traced(which("rg")),
	fd: traced(which("fd")),
});

async function count(work: () => Promise<unknown>): Promise<number> {
	const from = statSync(log).size;
	await work();
	await sleep(200);
	const lines = readFileSync(log).subarray(from).toString().split("\n");
	return lines.filter((line) => /^\d+ +\w+\(/.test(line)).length;
}

const setup = {
	files: { ...SMALL_FILES, "empty/": "" },
	env: { PATH: [bin, hostPath].join(delimiter) },
	searchPrograms: (name: string) => join(bin, name),
};
await withRig(setup, async (rig) => {
	copyPackages(join(rig.cwd, "packages"));
	const row = table("File system calls", ["Search", "rg or fd", "pi-sbx", "× theirs", "Goal"]);
	for (const tool of ["grep", "find"]) {
		for (const [name, path] of Object.entries({
			"an empty folder": "empty",
			"100 files": "src",
			node_modules: "packages",
		})) {
			const search = (path: string) =>
				job(tool, { pattern: "zebraCrossing42", path }, /^No (matches|files) found/);
			const counts: number[] = [];
			for (const run of [rig.theirs, rig.ours]) {
				await run(search("empty"));
				await sleep(200);
				counts.push(await count(() => run(search(path))));
			}
			const [theirs, ours] = counts;
			row(`${tool}, ${name}`, theirs, ours, figure(ours / theirs), against(ours / theirs, 1));
		}
	}
}).finally(() => scratch.close());
