// The worker's size, and the memory and processor time of worker and controller together.
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { WORKER_ARCHITECTURES } from "../tests/support/host.ts";
import { binDir } from "../tests/support/index.ts";
import { controllerOf } from "../tests/support/whereabouts.ts";
import { job, SMALL_FILES, SMALL_JOBS } from "./support/jobs.ts";
import { against, figure, table } from "./support/report.ts";
import { withRig } from "./support/rig.ts";

const IDLE_SECONDS = 20;
const row = table("Size", ["What", "Measured", "Goal"]);
const report = (name: string, value: number, goal: number): void =>
	row(name, figure(value), against(value, goal));
const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);

for (const architecture of WORKER_ARCHITECTURES) {
	report(
		`The ${architecture} worker, MB`,
		statSync(join(binDir, `pi-sbx-worker-${architecture}`)).size / 1e6,
		5,
	);
}

await withRig({ files: SMALL_FILES }, async (rig) => {
	/** The controller, the worker, and the processes that the worker forks to watch over commands. */
	const ours = (): number[] => [
		controllerOf(rig.world) as number,
		...(rig.sandbox?.processes() ?? [])
			.filter(({ command }) => command.endsWith(" serve"))
			.map(({ pid }) => pid),
	];
	const megabytes = (field: string): number =>
		sum(
			ours().map(
				(pid) => Number(readFileSync(`/proc/${pid}/status`, "utf8").match(`${field}:\\s+(\\d+)`)?.[1]) * 1024,
			),
		) / 1e6;
	const processorMs = (): number => {
		const threads = ours().flatMap((pid) =>
			readdirSync(`/proc/${pid}/task`).map((id) => `/proc/${pid}/task/${id}`),
		);
		return (
			sum(threads.map((thread) => Number.parseInt(readFileSync(`${thread}/schedstat`, "utf8"), 10))) / 1e6
		);
	};

	for (const each of Object.values(SMALL_JOBS)) await rig.ours(each);
	// By now the threads that served those calls have gone.
	await sleep(12_000);
	report("Resident when idle, after a call to each tool, MB", megabytes("VmRSS"), 20);
	const before = processorMs();
	await sleep(IDLE_SECONDS * 1000);
	row(
		`Processor time in ${IDLE_SECONDS} idle seconds, ms`,
		figure(processorMs() - before),
		"The heartbeat's",
	);

	const flood = job("bash", { command: "yes | head -c 500M" }, /Full output/);
	await Promise.all([...[flood, flood, flood].map(rig.ours), rig.stream("yes | head -c 500M", () => {})]);
	report("Peak resident, three commands and a `!` printing 500 MB each, MB", megabytes("VmHWM"), 64);
	await sleep(12_000);
	report("Resident when idle after that, MB", megabytes("VmRSS"), 20);
});
