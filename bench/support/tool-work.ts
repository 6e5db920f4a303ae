// The work that `tools` times, and its goals.
import { execFileSync } from "node:child_process";
import { appendFileSync, mkdtempSync, realpathSync } from "node:fs";
import { join } from "node:path";
import { UNCONFINED } from "../../tests/support/clients.ts";
import { removeTree } from "../../tests/support/files.ts";
import { binDir, World, writeFiles } from "../../tests/support/index.ts";
import type { PiOptions } from "../../tests/support/world.ts";
import { copyPackages, line, lines } from "./corpus.ts";
import { job, SMALL_FILES, SMALL_JOBS } from "./jobs.ts";
import { median } from "./report.ts";
import type { Job } from "./rig.ts";
import { turnAbout } from "./timing.ts";
import { timedPi, timeTurn } from "./turns.ts";

const TURNS = 10;
/** Even, so that a turn's edits leave the file as it was. */
const [MANY, FEW] = [20, 2];

const small = (folder: string): void => writeFiles(folder, SMALL_FILES);
const packages = (folder: string): void => copyPackages(join(folder, "packages"));

function large(folder: string): void {
	for (let from = 0; from < 52e6 / line(0).length; from += 1000)
		appendFileSync(join(folder, "large.ts"), lines(1000, from));
}

const LARGE_JOBS = {
	read: job("read", { path: "large.ts", offset: 500_001, limit: 50 }, /^const value0500000/),
	grep: job("grep", { pattern: "zebraCrossing42", path: "packages" }, /^No matches/),
	find: job("find", { pattern: "package.json", path: "packages" }, /typebox\/package\.json/),
	bash: job("bash", { command: "cat large.ts" }, /Showing lines.*Full output/),
};

type Work = [name: string, job: Job, fill: (folder: string) => void, goal: number, goalInDocker: number];
const ALL_WORK: Work[] = [
	["read 10 KB", SMALL_JOBS.read, small, 0.5, 0.8],
	["read 50 lines of 52 MB", LARGE_JOBS.read, large, 0.1, 0.15],
	["write 10 KB", SMALL_JOBS.write, small, 0.7, 1],
	["edit one line of 2,000", SMALL_JOBS.edit, small, 0.4, 0.55],
	["ls, 100 entries", SMALL_JOBS.ls, small, 0.2, 0.33],
	["grep, 100 files", SMALL_JOBS.grep, small, 0.15, 0.2],
	["grep, 16,000 files", LARGE_JOBS.grep, packages, 0.5, 0.55],
	["find, 100 files", SMALL_JOBS.find, small, 0.1, 0.15],
	["find, 16,000 files", LARGE_JOBS.find, packages, 0.3, 0.35],
	["bash true", SMALL_JOBS.bash, small, 0.3, 0.4],
	["bash printing 52 MB", LARGE_JOBS.bash, large, 0.25, 0.3],
];

export const workNamed = (pattern: string): Work[] => ALL_WORK.filter(([name]) => RegExp(pattern).test(name));

/** Makes a sandbox, and returns how Pi is started in it. */
export type Place = (world: World) => PiOptions | Promise<PiOptions>;

/** A subfolder of one that a real sbx mounts. sbx needs the user's own variables and home. */
export const inRealSandbox =
	(workspace: string): Place =>
	(world) => {
		const cwd = mkdtempSync(join(realpathSync(workspace), "pi-sbx-bench-"));
		world.onClose(() => removeTree(cwd));
		const ours = { PI_CODING_AGENT_DIR: world.agentDir, PI_SBX_BIN_DIR: binDir };
		return { cwd, env: { ...UNCONFINED, ...process.env, ...ours } };
	};

/** The median milliseconds of plain Pi and of a Pi with pi-sbx. They take turns on the same files. */
export async function measure([, job, fill]: Work, place: Place): Promise<{ theirs: number; ours: number }> {
	const world = new World(undefined, { sbx: false });
	try {
		const options = await place(world);
		fill(options.cwd ?? world.workspace);
		const pis = [await timedPi(world, { cwd: options.cwd, product: false }), await timedPi(world, options)];
		// Or the disk would still be busy with the files and their first checkpoint.
		execFileSync("sync");
		const turns = pis.map((pi) => () => timeTurn(pi, Array(fill === small ? MANY : FEW).fill(job)));
		const [theirs, ours] = (await turnAbout(TURNS, ...turns)).map((times) => median(times.flat()));
		return { theirs, ours };
	} finally {
		await world.close();
	}
}
