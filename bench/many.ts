// 100 controllers at once, each with its worker. `node bench/many.ts [KIND...]` measures other kinds.
import { readFileSync } from "node:fs";
import type { Controller } from "../extension/link/controller.ts";
import { KINDS } from "../tests/kinds/index.ts";
import { controller, until, World, writeFiles } from "../tests/support/index.ts";
import type { Process } from "../tests/support/processes.ts";
import { text } from "./support/corpus.ts";
import { startController } from "./support/link.ts";
import { figure, spread, table } from "./support/report.ts";
import { timed } from "./support/timing.ts";

const COUNT = 100;
const CALLS_EACH = 50;
/** So that no start runs into its 15 s on a small machine. */
const STARTED_TOGETHER = 10;
const CONTENT = text(10_000);

async function connect(world: World, which: string): Promise<Controller> {
	const { promise: ready, resolve, reject } = Promise.withResolvers<void>();
	const link = startController(world, {
		message: (message) => {
			if (message.type === "notice") reject(new Error(message.text));
			else if (message.type === "status" && message.phase === "ready") resolve();
		},
		exit: (cause) => reject(new Error(cause)),
	});
	world.onClose(() => link.close());
	link.send({ type: "select", generation: 1, selection: { mode: "sandbox", which } });
	await ready;
	return link;
}

function read(link: Controller): Promise<number> {
	return timed(async () => {
		const { body } = await link.call(1, { tool: { name: "read" }, path: "small.ts", givenPath: "small.ts" });
		if (body.toString() !== CONTENT) throw new Error("A read gave the wrong text.");
	});
}

/** A worker that has run a command has all of its processes. */
async function runCommand(link: Controller): Promise<void> {
	const tool = { name: "bash", variables: [], output: "stream" } as const;
	const { reply } = await link.call(1, { tool, path: "", givenPath: "", body: Buffer.from("true") });
	if (reply.kind !== "exited" || reply.exitCode !== 0) throw new Error("A command failed.");
}

async function inTurn(links: Controller[], rounds: number): Promise<number[]> {
	const times: number[] = [];
	for (let round = 0; round < rounds; round++) for (const link of links) times.push(await read(link));
	return times;
}

/** Pss divides each shared page among the processes that have it, so it can be summed. */
function megabytesEach(processes: Process[]): string {
	const total = (field: string): number =>
		processes.reduce((sum, { pid }) => {
			const rollup = readFileSync(`/proc/${pid}/smaps_rollup`, "utf8");
			return sum + Number(new RegExp(`^${field}: +(\\d+) kB`, "m").exec(rollup)?.[1]) * 1024;
		}, 0);
	return ["Pss", "Rss"].map((field) => figure(total(field) / 1e6 / COUNT)).join(" / ");
}

async function measure(world: World, kind: string): Promise<string[]> {
	const { name, folder, processes } = await KINDS[kind](world, {});
	writeFiles(folder, { "small.ts": CONTENT });
	// Controllers inherit this process's variables.
	const own = process.env;
	process.env = world.env;
	world.onClose(() => {
		process.env = own;
	});
	const links = [await connect(world, name)];
	const alone = await inTurn(links, CALLS_EACH * 20);
	while (links.length < COUNT) {
		const length = Math.min(STARTED_TOGETHER, COUNT - links.length);
		links.push(...(await Promise.all(Array.from({ length }, () => connect(world, name)))));
	}
	for (const link of links) await runCommand(link);
	const oneAtATime = await inTurn(links, CALLS_EACH);
	const started = performance.now();
	const allAtOnce = (await Promise.all(links.map((link) => inTurn([link], CALLS_EACH)))).flat();
	const perSecond = allAtOnce.length / ((performance.now() - started) / 1000);

	const controllers = world.processes().filter(({ command }) => command.startsWith(`${controller} serve`));
	if (controllers.length !== COUNT) throw new Error(`${controllers.length} controllers are running.`);
	const memory = [controllers, processes().filter(({ zombie }) => !zombie)].map(megabytesEach);
	for (const link of links) link.close();
	await until(() => processes().length === 0);
	return [...memory, spread(alone), spread(oneAtATime), spread(allAtOnce), figure(perSecond)];
}

const row = table(`${COUNT} controllers, each reading 10 KB through its own worker`, [
	"Kind",
	"Each controller, Pss / Rss, MB",
	"In the sandbox for each, Pss / Rss, MB",
	"One alone, ms",
	"One at a time, ms",
	"All at once, ms",
	"Calls a second, all at once",
]);
// An idle controller does not keep Node alive.
const keepAlive = setInterval(() => {}, 1000);
const kinds = process.argv.length > 2 ? process.argv.slice(2) : ["sbx", "local", "unix"];
for (const kind of kinds) {
	if (!Object.hasOwn(KINDS, kind)) throw new Error(`${kind} is not one of ${Object.keys(KINDS).join(", ")}.`);
	const world = new World();
	try {
		row(kind === "sbx" ? "sbx (stand-in)" : kind, ...(await measure(world, kind)));
	} finally {
		await world.close();
	}
}
clearInterval(keepAlive);
