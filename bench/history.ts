// What checkpoints and private copies cost, beside `git status` and `cp -a` of the same tree.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { setTimeout } from "node:timers/promises";
import { copyingPi } from "../tests/history/index.ts";
import { localPi, makeRepository, setPolicy, succeeds } from "../tests/local/index.ts";
import { removeTree } from "../tests/support/files.ts";
import { root, World } from "../tests/support/index.ts";
import type { Pi } from "../tests/support/pi.ts";
import { against, figure, median, spread, table } from "./support/report.ts";
import { timed, turnAbout } from "./support/timing.ts";

const FILES = 10_000;
const [TURNS, STARTS] = [30, 5];

function run(world: World, program: string, ...args: string[]): void {
	execFileSync(program, args, { cwd: world.workspace, env: world.env });
}

/** Commits real files, from this project's node_modules. Each set gets a line of its own, so no two are stored as one. */
async function fill(world: World, sets: number): Promise<string> {
	const source = join(root, "node_modules");
	const paths = readdirSync(source, { recursive: true, withFileTypes: true })
		.filter(
			(each) =>
				each.isFile() && !/\/(@biomejs|\.cache)\b/.test(each.parentPath) && each.name !== ".gitignore",
		)
		.map((each) => join(each.parentPath, each.name))
		.sort()
		.slice(0, FILES);
	await makeRepository(world);
	let bytes = 0;
	for (let set = 0; set < sets; set++) {
		for (const path of paths) {
			const content = Buffer.concat([readFileSync(path), Buffer.from(`\n${set} ${path}`)]);
			world.write({ [`set${set}/${relative(source, path)}`]: content });
			bytes += content.length;
		}
	}
	// Straight into one pack, as a clone has it.
	run(world, "git", "-c", "core.bigFileThreshold=1", "add", ".");
	run(world, "git", "-c", "gc.auto=0", "commit", "--quiet", "--message=All");
	run(world, "git", "repack", "-adq", "--window=0");
	run(world, "git", "status");
	return `${(paths.length * sets).toLocaleString("en")} files, ${Math.round(bytes / 1e6)} MB`;
}

async function measure(world: World, sets: number): Promise<void> {
	const columns = ["Work", "Beside", "That, ms", "pi-sbx, ms", "Ratio", "Goal"];
	const row = table(`Checkpoints and copies: ${await fill(world, sets)}`, columns);
	const compare = (work: string, beside: string, theirs: number[], ours: number, goal?: number): void => {
		const ratio = ours / median(theirs);
		row(work, beside, spread(theirs), figure(ours), ratio.toFixed(2), goal ? against(ratio, goal) : "");
	};
	const program = (name: string, ...args: string[]) => timed(() => run(world, name, ...args));

	/** With an empty store and nothing left to write to the disk. */
	const afresh = (): void => {
		for (const folder of [join(world.agentDir, "pi-sbx/history"), join(world.root, "copy")])
			removeTree(folder);
		execFileSync("sync");
	};
	/** From the footer's "ready" to the end of `wait`. */
	const sinceReady = async (
		start: () => Promise<Pi>,
		wait: (pi: Pi) => Promise<unknown>,
	): Promise<number> => {
		afresh();
		const pi = await start();
		const took = await timed(() => wait(pi));
		await pi.close();
		while (world.processes().length > 0) await setTimeout(10);
		if (pi.warnings.length > 0) throw new Error(pi.warnings.join("\n"));
		return took;
	};
	const [copies, firsts, made] = await turnAbout(
		STARTS,
		() => Promise.resolve(afresh()).then(() => program("cp", "-a", ".", join(world.root, "copy"))),
		() =>
			sinceReady(
				() => localPi(world),
				(pi) => pi.shell("true"),
			),
		() =>
			sinceReady(
				() => copyingPi(world),
				(pi) => pi.untilNotice(/Tools work on a private copy/),
			),
	);
	compare("The first checkpoint", "`cp -a`", copies, median(firsts), 1);
	compare("Making a copy", "`cp -a`", copies, median(made), 1.5);

	const on = await localPi(world);
	setPolicy(world, { checkpoints: { enabled: false } });
	const off = await localPi(world);
	/** The pause is the user's, in which the last checkpoint of the turn before is taken. */
	const paused = (work: () => Promise<unknown>) => () => setTimeout(150 * sets).then(() => timed(work));
	const [status, busy, bare, chat, bareChat] = await turnAbout(
		TURNS,
		paused(() => program("git", "status")),
		...[on, off].map((pi) => paused(() => succeeds(pi, "true"))),
		...[on, off].map((pi) => paused(() => pi.chat())),
	);
	compare("Added to a turn that changed nothing", "`git status`", status, median(busy) - median(bare), 1);
	compare("A turn with no tool call", "checkpoints off", bareChat, median(chat));
	const inARow = async (pi: Pi) =>
		median((await turnAbout(TURNS, () => timed(() => succeeds(pi, "true"))))[0]);
	compare(
		"Added to each of such turns with no pause",
		"`git status`",
		status,
		(await inARow(on)) - (await inARow(off)),
	);
}

for (const sets of [1, 10]) {
	const world = new World(undefined, { sbx: false });
	await measure(world, sets).finally(() => world.close());
}
