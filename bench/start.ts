// What the extension adds to Pi's start, and what connecting adds to an exec.
import { rmSync } from "node:fs";
import { startExternal } from "../tests/kinds/external/index.ts";
import { standIn } from "../tests/support/host.ts";
import { GUEST_HOME, root, until, World } from "../tests/support/index.ts";
import { startController } from "./support/link.ts";
import { against, figure, median, spread, table } from "./support/report.ts";
import { slowLink } from "./support/slow-link.ts";
import { timed, turnAbout } from "./support/timing.ts";

const world = new World();
const sandbox = world.sbx.create();
const row = table("Start", ["Work", "Without, ms", "With, ms", "Added, ms", "Goal"]);
const report = (name: string, [without, including]: number[][], goal: number): void => {
	// Round by round, which cancels a drift that is larger than the difference.
	const added = median(including.map((sample, round) => sample - without[round]));
	row(name, spread(without), spread(including), figure(added), against(added, goal));
};

/** Until Pi answers its first command. The scripted model is an extension too, so both load Pi's loader. */
const startPi = (product: string | false) => async (): Promise<number> => {
	const started = performance.now();
	const pi = await world.startPi({ product });
	const took = performance.now() - started;
	if (product) await pi.ready();
	await pi.close();
	return took;
};

const bareExec = (): Promise<number> => timed(() => world.run(standIn, ["exec", "-i", "box", "true"]));

/** From the footer's `connecting` to ready. */
const connect = (inject: boolean, which?: string) => async (): Promise<number> => {
	if (inject) rmSync(sandbox.hostPath(`${GUEST_HOME}/.cache`), { recursive: true, force: true });
	const times: Record<string, number> = {};
	const link = startController(world, {
		message: (message) => {
			if (message.type === "status") times[message.phase] = performance.now();
		},
		exit: console.error,
	});
	link.send({ type: "select", generation: 1, selection: { mode: "sandbox", which } });
	await until(() => times.ready);
	link.close();
	await until(() => sandbox.processes().length === 0);
	return times.ready - times.connecting;
};

try {
	report("Pi's start, and the extension", await turnAbout(120, startPi(false), startPi(root)), 40);
	Object.assign(process.env, world.env);
	report("An exec, and connecting with a cached worker", await turnAbout(40, bareExec, connect(false)), 30);
	report("An exec, and connecting with injection", await turnAbout(40, bareExec, connect(true)), 200);

	const slow = table("A first connection at 1 Mbit/s, with round trips of 100 ms", ["To", "s", "Goal"]);
	const link = { bytesPerSecond: 125_000, delayMs: 50 };
	world.sbx.set(link);
	const direct = (await connect(true)()) / 1000;
	slow("A sandbox with a client, such as sbx or ssh", figure(direct), against(direct, 25));
	const port = await slowLink(world, (await startExternal(world)).server.port, link);
	const relayed = (await connect(false, `http://127.0.0.1:${port}`)()) / 1000;
	slow("An External Sandbox server, through a tunnel", figure(relayed), against(relayed, 25));
} finally {
	await world.close();
}
