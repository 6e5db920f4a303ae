// What two deny rules for any depth add to a turn and to a `!`, in a project of 200,000 files.
import { execFileSync } from "node:child_process";
import { localPi, makeRepository, setPolicy, succeeds } from "../tests/local/index.ts";
import { World } from "../tests/support/index.ts";
import { against, median, spread, table } from "./support/report.ts";
import { timed, turnAbout } from "./support/timing.ts";

const [FOLDERS, FILES_IN_EACH, ROUNDS, GOAL] = [10_000, 20, 30, 50];

const world = new World(undefined, { sbx: false, files: { ".gitignore": "/packages\n", ".env": "" } });
try {
	await makeRepository(world);
	for (let folder = 0; folder < FOLDERS; folder++)
		for (let file = 0; file < FILES_IN_EACH; file++)
			world.write({ [`packages/${folder % 100}/${folder}/${file}.js`]: "" });
	execFileSync("sync");
	setPolicy(world, { filesystem: { denyRead: ["**/.env", "**/*.pem"] } });
	const pi = await localPi(world);
	const row = table("Two `**/` deny rules on 200,000 ignored files, back to back", ["Work", "ms", "Goal"]);
	for (const [name, work] of [
		["A whole turn that runs `true`", () => succeeds(pi, "true")],
		["`!true`", () => pi.shell("true")],
	]) {
		const [times] = await turnAbout(ROUNDS, () => timed(work));
		row(name, spread(times), against(median(times), GOAL));
	}
} finally {
	await world.close();
}
