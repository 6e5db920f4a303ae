// Small calls beside a command that floods its output.
import { setTimeout as sleep } from "node:timers/promises";
import { SMALL_FILES, SMALL_JOBS } from "./support/jobs.ts";
import { against, percentile, spread, table } from "./support/report.ts";
import { withRig } from "./support/rig.ts";
import { timed, turnAbout } from "./support/timing.ts";

/** Starts a command, and once it has printed returns a function that aborts it. */
async function started(
	run: (signal: AbortSignal, onOutput: () => void) => Promise<void>,
): Promise<() => Promise<void>> {
	const [aborter, { promise: printed, resolve }] = [new AbortController(), Promise.withResolvers<void>()];
	const ended = run(aborter.signal, resolve);
	await Promise.race([printed, ended]);
	return () => {
		aborter.abort();
		return ended;
	};
}

await withRig({ files: SMALL_FILES }, async (rig) => {
	const start = (command: string) =>
		started(async (signal, onOutput) => {
			const result = await rig.call(
				"bash",
				{ command },
				{ signal, onUpdate: ({ text }) => text && onOutput() },
			);
			if (!result.text.endsWith("Command aborted")) throw new Error(`${command} ended by itself.`);
		});
	const smallReads = () => turnAbout(300, () => sleep(5).then(() => rig.ours(SMALL_JOBS.read)));
	const row = table("Beside a running `yes`", ["Work", "ms", "Goal, 95th percentile"]);
	const report = (name: string, [samples]: number[][]): void =>
		row(name, spread(samples), against(percentile(samples, 0.95), 20));

	const stop = await start("yes");
	report("read 10 KB", await smallReads());
	report(
		"abort another command",
		await turnAbout(100, async () => timed(await start("echo started; sleep 60"))),
	);
	await stop();
	const abortFlood = async (): Promise<number> => {
		const took = await timed(await start("yes"));
		await rig.call("bash", { command: "rm /tmp/pi-bash-*" });
		return took;
	};
	report("abort `yes` itself", await turnAbout(100, abortFlood));

	// The model's bash sends only snapshots, but `!` fills the channel.
	const startStream = () =>
		started((signal, onOutput) =>
			rig.stream("yes", onOutput, signal).catch((error) => {
				if (!signal.aborted) throw error;
			}),
		);
	const stopStream = await startStream();
	report("read 10 KB, beside `!yes`", await smallReads());
	await stopStream();
	report("abort `!yes` itself", await turnAbout(100, async () => timed(await startStream())));
});
