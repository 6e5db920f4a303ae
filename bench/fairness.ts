// Small calls beside a command that floods its output.
import { setTimeout as sleep } from "node:timers/promises";
import { SMALL_FILES, SMALL_JOBS } from "./support/jobs.ts";
import { against, percentile, spread, table } from "./support/report.ts";
import { withRig } from "./support/rig.ts";
import { timed, turnAbout } from "./support/timing.ts";

await withRig({ files: SMALL_FILES }, async (rig) => {
	/** Starts a command, and once it has printed returns a function that aborts it. */
	const start = async (command: string): Promise<() => Promise<void>> => {
		const [aborter, { promise: printed, resolve }] = [new AbortController(), Promise.withResolvers<void>()];
		const result = rig.call(
			"bash",
			{ command },
			{ signal: aborter.signal, onUpdate: ({ text }) => text && resolve() },
		);
		await Promise.race([printed, result]);
		return async () => {
			aborter.abort();
			if (!(await result).text.endsWith("Command aborted")) throw new Error(`${command} ended by itself.`);
		};
	};
	const row = table("Beside a running `yes`", ["Work", "ms", "Goal, 95th percentile"]);
	const report = (name: string, [samples]: number[][]): void =>
		row(name, spread(samples), against(percentile(samples, 0.95), 20));

	const stop = await start("yes");
	report("read 10 KB", await turnAbout(300, () => sleep(5).then(() => rig.ours(SMALL_JOBS.read))));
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
	const startStream = async (): Promise<() => Promise<void>> => {
		const [aborter, { promise: printed, resolve }] = [new AbortController(), Promise.withResolvers<void>()];
		const ended = rig.stream("yes", resolve, aborter.signal).catch((error) => {
			if (!aborter.signal.aborted) throw error;
		});
		await Promise.race([printed, ended]);
		return () => {
			aborter.abort();
			return ended;
		};
	};
	const stopStream = await startStream();
	report(
		"read 10 KB, beside `!yes`",
		await turnAbout(300, () => sleep(5).then(() => rig.ours(SMALL_JOBS.read))),
	);
	await stopStream();
	report("abort `!yes` itself", await turnAbout(100, async () => timed(await startStream())));
});
