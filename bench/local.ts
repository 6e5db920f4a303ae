// A command's cost in the built-in sandbox, beside sandbox-runtime's, which scripts/bench installs, and a restart's.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { setPolicy } from "../tests/local/index.ts";
import { toolsDir } from "../tests/support/host.ts";
import { succeed, writeFiles } from "../tests/support/index.ts";
import { job, SMALL_FILES } from "./support/jobs.ts";
import { against, median, spread, table } from "./support/report.ts";
import { withRig } from "./support/rig.ts";
import { timed, turnAbout } from "./support/timing.ts";

const RIVAL = "sandbox-runtime-0.0.78";
const ROUNDS = 200;
const RESTARTS = 10;
const GOAL = 0.1;

const { SandboxManager } = await import(
	join(toolsDir, RIVAL, "node_modules/@anthropic-ai/sandbox-runtime/dist/index.js")
);

/** As its README has it: one manager for the session, and each command wrapped. Pi's own share is left out. */
const inRival = (command: string) => (): Promise<number> =>
	timed(async () => {
		await promisify(execFile)("sh", ["-c", await SandboxManager.wrapWithSandbox(command)]);
		SandboxManager.cleanupAfterCommand();
	});

await withRig({ files: SMALL_FILES, env: { PI_SBX_SANDBOX: "local" } }, async (rig) => {
	await succeed("git", ["init", "--quiet"], { cwd: rig.cwd });
	process.chdir(rig.cwd);
	await SandboxManager.initialize({
		network: { allowedDomains: [], deniedDomains: [] },
		filesystem: { denyRead: [], allowWrite: ["."], denyWrite: [] },
	});
	try {
		const work = job("bash", { command: "true" }, /^\(no output\)$/);
		const [bare, theirs, ours] = await turnAbout(
			ROUNDS,
			() => rig.theirs(work),
			inRival("true"),
			() => rig.ours(work),
		);
		const ratio = median(ours) / median(theirs);
		const columns = [
			"Command",
			"Pi with no sandbox, ms",
			`${RIVAL}, ms`,
			"pi-sbx, ms",
			"× sandbox-runtime",
			"Goal",
		];
		const row = table("The built-in sandbox, in a git repository", columns);
		row("true", spread(bare), spread(theirs), spread(ours), ratio.toFixed(3), against(ratio, GOAL));
	} finally {
		await SandboxManager.reset();
	}
});

const row = table("Restarting the built-in sandbox with an allow glob", ["Matches", "ms"]);
for (const count of [0, 150, 1500]) {
	await withRig({ env: { PI_SBX_SANDBOX: "local" } }, async ({ world, session, footers, ready }) => {
		const names = Array.from({ length: count }, (_, index) => [`notes/${index}.md`, ""]);
		writeFiles(world.home, Object.fromEntries(names));
		setPolicy(world, { filesystem: { allowRead: ["~/notes/*.md"] } });
		const restart = (): Promise<number> =>
			timed(async () => {
				const earlier = footers.length;
				await session.prompt("/sbx on");
				while (footers.length === earlier || footers.at(-1) !== "sbx: local") await setTimeout(1);
			});
		await ready("local");
		row(String(count), spread((await turnAbout(RESTARTS, restart))[0]));
	});
}
