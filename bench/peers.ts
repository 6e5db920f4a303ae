// `pi-sbx run -- true` beside other sandboxes' command lines, which scripts/bench installs. Each starts anew every time.
import { execFileSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { makeRepository } from "../tests/local/index.ts";
import { installed } from "../tests/support/host.ts";
import { root, World, which } from "../tests/support/index.ts";
import { SMALL_FILES } from "./support/jobs.ts";
import { against, figure, median, spread, table } from "./support/report.ts";
import { timed, turnAbout } from "./support/timing.ts";

const ROUNDS = 50;
const PEERS: [name: string, program: string, args: string[], goal: number][] = [
	["nono-0.81.0", "bin/nono", ["run", "--silent", "--allow", ".", "--", "true"], 1],
	["sandbox-runtime-0.0.78", "node_modules/.bin/srt", ["true"], 0.25],
];

const world = new World(undefined, { sbx: false, files: SMALL_FILES });
try {
	await makeRepository(world);
	// The built-in sandbox mounts each toolchain on PATH, and the tests have some twenty.
	for (const name of ["bwrap", "node", "rg", "socat"]) symlinkSync(which(name), join(world.bin, name));
	const env = { ...world.env, PATH: `${world.bin}:/usr/bin:/bin`, NONO_NO_UPDATE_CHECK: "1" };
	const options = { cwd: world.workspace, env };
	const running = (program: string, args: string[]) => () =>
		timed(() => execFileSync(program, args, options));
	const [ours, ...theirs] = await turnAbout(
		ROUNDS,
		running(join(root, "bin/pi-sbx"), ["run", "--sbx", "local", "--", "true"]),
		...PEERS.map(([name, program, args]) => running(join(installed(name), program), args)),
	);
	const row = table("A sandbox for one command", ["Peer", "Its time, ms", "pi-sbx, ms", "× peer", "Goal"]);
	PEERS.forEach(([name, , , goal], index) => {
		const ratio = median(ours) / median(theirs[index]);
		row(name, spread(theirs[index]), spread(ours), figure(ratio), against(ratio, goal));
	});
} finally {
	await world.close();
}
