// How many round trips a call makes.
import { SMALL_FILES, SMALL_JOBS } from "./support/jobs.ts";
import { against, figure, median, spread, table } from "./support/report.ts";
import { withRig } from "./support/rig.ts";
import { turnAbout } from "./support/timing.ts";

const ROUND_TRIP_MS = 5;

await withRig({ files: SMALL_FILES }, async (rig) => {
	const row = table(`A channel with ${ROUND_TRIP_MS} ms added to each round trip`, [
		"Tool",
		"No delay, ms",
		"Delayed, ms",
		"Round trips",
		"Goal, when rounded",
	]);
	for (const [name, job] of Object.entries(SMALL_JOBS)) {
		const delayedBy = (milliseconds: number) => () => {
			rig.world.sbx.set({ delayMs: milliseconds / 2 });
			return rig.ours(job);
		};
		const [plain, delayed] = await turnAbout(100, delayedBy(0), delayedBy(ROUND_TRIP_MS));
		const trips = (median(delayed) - median(plain)) / ROUND_TRIP_MS;
		row(name, spread(plain), spread(delayed), figure(trips), against(Math.round(trips), 1));
	}
});
