// The course of a soak run: stretches of calls, some with a kill in them.
import { globSync, openSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Dice } from "../support/dice.ts";
import { signal, until, type World } from "../support/index.ts";
import type { Sandbox } from "../support/sandbox.ts";
import { openSession } from "../support/session.ts";
import { controllerOf, workersIn } from "../support/whereabouts.ts";
import { Findings } from "./findings.ts";
import { Lane, SCATTERED } from "./lane.ts";
import { Usage, usageOf, usageOfPi } from "./usage.ts";

const LANES = 8;
const CALM_STRETCHES = 40;
/** How long what was killed may take to go. */
const ENDING_MS = 10_000;

export interface Plan {
	calls: number;
	kills: number;
	seed: string;
	sabotage: boolean;
}

type Victim = "worker" | "client" | "controller";

export async function soak(world: World, plan: Plan) {
	const sandbox = world.sbx.create();
	const session = await openSession(world);
	await session.ready();
	const run = new Run(world, sandbox, session, plan);
	await run.all();
	return { findings: run.findings, usage: run.usage.judge(run.findings) };
}

class Run {
	readonly findings = new Findings();
	readonly usage = new Usage();
	readonly #world: World;
	readonly #sandbox: Sandbox;
	readonly #session: Awaited<ReturnType<typeof openSession>>;
	readonly #plan: Plan;
	readonly #dice: Dice;
	readonly #lanes: Lane[];
	readonly #hoard = [];
	#made = 0;
	#recovery = Promise.resolve();

	constructor(world: World, sandbox: Sandbox, session, plan: Plan) {
		[this.#world, this.#sandbox, this.#session, this.#plan] = [world, sandbox, session, plan];
		this.#dice = new Dice(plan.seed);
		const { findings } = this;
		const stage = { world, call: session.call, findings, ...plan, settled: () => this.#recovery };
		this.#lanes = Array.from({ length: LANES }, (_, index) => new Lane(stage, `lane-${index}`, plan.seed));
	}

	/** A process that is killed every few hundred calls cannot show a leak, so each is spared for a while. */
	async all(): Promise<void> {
		const { calls, kills } = this.#plan;
		const calm = Math.round(calls * 0.4);
		for (let stretch = 1; stretch <= CALM_STRETCHES; stretch++) {
			await this.#callUpTo(Math.round((calm * stretch) / CALM_STRETCHES));
			await this.#rest();
			this.usage.record("one worker, no kills", usageOf(this.#pidOf("worker")));
			this.usage.record("one controller, no kills", usageOf(this.#pidOf("controller")));
		}
		for (let kill = 1; kill <= kills; kill++) {
			const sparesController = kill <= (kills * 2) / 3;
			const victim = sparesController ? this.#dice.pick(["worker", "client"] as const) : "controller";
			await this.#killAmidCalls(victim, calm + Math.round(((calls - calm) * kill) / kills));
			await this.#rest();
			if (sparesController)
				this.usage.record("that controller, amid kills", usageOf(this.#pidOf("controller")));
		}
		await this.#finish();
	}

	async #callUpTo(last: number, onCall = () => {}): Promise<void> {
		const work = async (lane: Lane) => {
			while (this.#made < last) {
				const step = lane.step(++this.#made);
				onCall();
				await step;
				if (this.#dice.chance(0.2)) this.#dice.pick(this.#lanes).checkWhole();
			}
		};
		await Promise.all(this.#lanes.map(work));
	}

	async #killAmidCalls(victim: Victim, last: number): Promise<void> {
		const { call, footers, untilFooter } = this.#session;
		const [pid, worker, shown] = [this.#pidOf(victim), this.#pidOf("worker"), footers.length];
		const started = Promise.withResolvers<void>();
		const onUpdate = ({ text }) => text && started.resolve();
		const doomed = call("bash", { command: SCATTERED }, { onUpdate });
		await Promise.race([started.promise, doomed]);

		const kill = async () => {
			await sleep(this.#dice.below(5));
			signal(pid);
			this.findings.count(`kills of the ${victim}`);
			for (const lane of this.#lanes) lane.checkWhole();
			const { text } = await doomed;
			this.findings.expect(/^This call was interrupted/m.test(text), "wrong result", text);
			await until(() => footers.length > shown && !workersIn(this.#sandbox).includes(worker));
			this.findings.count("temporary files seen after a kill", this.#temporaryFiles().length);
			await untilFooter("sbx: box");
		};
		const at = this.#made + 1 + this.#dice.below(last - this.#made);
		await this.#callUpTo(last, () => {
			if (this.#made === at) this.#recovery = kill();
		});
		await this.#recovery;
		// Of the next channel. A real client that is killed may not pass on the end of input.
		this.#world.sbx.set({ stdinEnd: this.#dice.pick(["always", "never"] as const) });
	}

	/** With no call under way, there is one of each part and nothing else. */
	async #rest(): Promise<void> {
		await this.#expectNone(() => {
			const inside = this.#sandbox.processes();
			const strays = inside.filter(({ command }) => !/worker\S* serve$/.test(command));
			const clients = this.#world.processes().filter(({ command }) => /sbx exec/.test(command));
			const controllers = this.#world.processes().filter(({ command }) => / serve --link/.test(command));
			const extra = [workersIn(this.#sandbox), clients, controllers].flatMap((each) => each.slice(1));
			// The worker, its fork server and two idle keepers.
			return [...strays, ...extra, ...inside.slice(4)];
		});
		if (this.#plan.sabotage) this.#hoard.push(Buffer.alloc(1 << 20), openSync("/dev/null", "r"));
		this.usage.record("Pi, whole run", usageOfPi());
		process.stderr.write(process.stderr.isTTY ? `\r${this.#made} calls` : ".");
	}

	async #finish(): Promise<void> {
		const { call, close } = this.#session;
		for (const lane of this.#lanes) lane.checkMarks();
		for (let index = 0; index < LANES; index++)
			await call("write", { path: `lane-${index}/last`, content: "" });
		if (this.#plan.sabotage) {
			await call("bash", { command: `setsid sleep 7002 & : >lane-0/.pi-sbx-${"0".repeat(16)}.tmp; sleep 1` });
		}
		this.findings.expect(
			this.#temporaryFiles().length === 0,
			"leftover temporary file",
			this.#temporaryFiles().join(),
		);
		await close();
		await this.#expectNone(() => [
			...this.#sandbox.processes(),
			...this.#world.processes().filter(({ command }) => /sbx exec| serve --link/.test(command)),
		]);
	}

	async #expectNone(leftovers: () => unknown[]): Promise<void> {
		const areGone = await until(() => leftovers().length === 0, "", ENDING_MS).catch(() => false);
		if (!areGone) this.findings.expect(false, "leftover process", JSON.stringify(leftovers()));
	}

	#pidOf(victim: Victim): number {
		if (victim === "worker") return workersIn(this.#sandbox)[0];
		if (victim === "controller") return controllerOf(this.#world);
		return this.#world.sbx.invocations("exec").at(-1).pid;
	}

	#temporaryFiles(): string[] {
		return globSync("lane-*/.pi-sbx-*", { cwd: this.#world.workspace });
	}
}
