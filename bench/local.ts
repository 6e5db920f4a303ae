// A command's cost in the built-in sandbox, beside sandbox-runtime's, which scripts/bench installs.
import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { toolsDir } from "../tests/support/host.ts";
import { succeed } from "../tests/support/index.ts";
import { job, SMALL_FILES } from "./support/jobs.ts";
import { against, median, spread, table } from "./support/report.ts";
import { withRig } from "./support/rig.ts";
import { timed, turnAbout } from "./support/timing.ts";

const RIVAL = "sandbox-runtime-0.0.78";
const ROUNDS = 200;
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
