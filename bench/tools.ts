// Each tool beside Pi's own. With PI_SBX_BENCH_CHART, it also draws the chart to that file.
import { execFileSync } from "node:child_process";
import { appendFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Bar, chart } from "./support/chart.ts";
import { copyPackages, line, lines } from "./support/corpus.ts";
import { job, SMALL_FILES, SMALL_JOBS } from "./support/jobs.ts";
import { against, figure, median, spread, table } from "./support/report.ts";
import { type Job, withRig } from "./support/rig.ts";
import { turnAbout } from "./support/timing.ts";

const [MANY, FEW] = [500, 40];
const LARGE_LINES = 52e6 / line(0).length;
const WORK: [name: string, job: Job, rounds: number, goal: number][] = [
	["read 10 KB", SMALL_JOBS.read, MANY, 1],
	[
		"read 50 lines from the middle of 52 MB",
		job("read", { path: "large.ts", offset: 500_001, limit: 50 }, /^const value0500000/),
		FEW,
		0.25,
	],
	["write 10 KB", SMALL_JOBS.write, MANY, 1],
	["edit one line of 2,000", SMALL_JOBS.edit, MANY, 0.5],
	["ls, 100 entries", SMALL_JOBS.ls, MANY, 0.33],
	["grep, 100 files", SMALL_JOBS.grep, MANY, 0.33],
	[
		"grep, node_modules, no match",
		job("grep", { pattern: "zebraCrossing42", path: "packages" }, /^No matches/),
		FEW,
		0.9,
	],
	["find, 100 files", SMALL_JOBS.find, MANY, 0.25],
	[
		"find, node_modules",
		job("find", { pattern: "package.json", path: "packages" }, /typebox\/package\.json/),
		FEW,
		0.6,
	],
	["bash true", SMALL_JOBS.bash, MANY, 0.6],
	["bash printing 52 MB", job("bash", { command: "cat large.ts" }, /Showing lines.*Full output/), FEW, 0.33],
];

const realWorkspace = process.env.PI_SBX_TEST_WORKSPACE;
const only = new RegExp(process.env.PI_SBX_BENCH_ONLY ?? "");
const bars = await withRig({ files: SMALL_FILES, realWorkspace }, async (rig) => {
	// In parts: a large heap would slow each process that Pi's own tools start.
	for (let from = 0; from < LARGE_LINES; from += 1000)
		appendFileSync(join(rig.cwd, "large.ts"), lines(1000, from));
	const packages = copyPackages(join(rig.cwd, "packages"));
	// Or the disk would still be busy with the copy.
	execFileSync("sync");
	const title = `Tools, in ${realWorkspace ? "a real sandbox" : "the stand-in"} (node_modules: ${packages})`;
	const row = table(title, ["Work", "Pi's own, ms", "pi-sbx, ms", "× Pi", "Goal"]);
	const measured: Bar[] = [];
	for (const [name, job, rounds, goal] of WORK.filter(([name]) => only.test(name))) {
		const [theirs, ours] = await turnAbout(
			rounds,
			() => rig.theirs(job),
			() => rig.ours(job),
		);
		const ratio = median(ours) / median(theirs);
		row(name, spread(theirs), spread(ours), figure(ratio), against(ratio, goal));
		measured.push({ name, theirs: median(theirs), ours: median(ours) });
	}
	return measured;
});
if (process.env.PI_SBX_BENCH_CHART) writeFileSync(process.env.PI_SBX_BENCH_CHART, chart(bars));
