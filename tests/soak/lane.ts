// One of several callers at work at once. Each has its own folder, so it knows what every file must hold.
import { linkSync, readFileSync } from "node:fs";
import { Dice } from "../support/dice.ts";
import type { ToolResult, World } from "../support/index.ts";
import type { Caller, CallOptions } from "../support/session.ts";
import type { Findings } from "./findings.ts";

/** Sleeps that only the end of their whole tree removes. */
export const SCATTERED = "sleep 7001 & setsid sleep 7001 & echo started; sleep 7001";
const LINES = [3, 3, 100, 100, 100, 2000, 2000, 40_000];

export interface Stage {
	world: World;
	call: Caller;
	findings: Findings;
	sabotage: boolean;
	/** Settles once no worker that was lost can still change a file. */
	settled(): Promise<void>;
}

type Fate = "done" | "interrupted" | "not run";

/** Every line bears the stamp of its write, so any mix of two contents shows. */
function content(stamp: number, lines: number, edit = stamp): string {
	return `begin ${edit} ${stamp} ${lines}\n${`a line written by ${stamp}\n`.repeat(lines)}end ${edit}\n`;
}

function parse(text: string) {
	const [edit, stamp, lines] = (/^begin (\d+) (\d+) (\d+)\n/.exec(text) ?? []).slice(1).map(Number);
	return { edit, stamp, lines };
}

export class Lane {
	readonly #stage: Stage;
	readonly #dice: Dice;
	readonly #folder: string;
	readonly #file: string;
	#held = content(0, 3);
	/** For each file of marks, and each call that adds one: what became of the call. */
	readonly #marks = { commands: new Map<number, Fate>(), edits: new Map<number, Fate>() };

	constructor(stage: Stage, folder: string, seed: string) {
		this.#stage = stage;
		this.#dice = new Dice(seed + folder);
		this.#folder = folder;
		this.#file = `${folder}/file`;
		const { world, sabotage } = stage;
		world.write({ [this.#file]: this.#held, [`${folder}/commands`]: "", [`${folder}/edits`]: "END\n" });
		// A second name forces the write in place, which can be seen half done.
		if (sabotage) linkSync(world.path(this.#file), world.path(`twin-${folder}`));
	}

	/** Makes one call, and checks it. */
	async step(id: number): Promise<void> {
		const roll = this.#dice.below(100);
		if (roll < 20) await this.#write(id);
		else if (roll < 35) await this.#edit(id);
		else if (roll < 45) await this.#markByEdit(id);
		else if (roll < 57) await this.#markByCommand(id);
		else if (roll < 58) await this.#endCommand();
		else await this.#look();
	}

	/** From the host, at any moment. */
	checkWhole(): void {
		const text = readFileSync(this.#stage.world.path(this.#file), "latin1");
		const { edit, stamp, lines } = parse(text);
		const isWhole = lines !== undefined && text === content(stamp, lines, edit);
		this.#stage.findings.count("looks at a file from the host");
		this.#stage.findings.expect(isWhole, "torn file", `${this.#file} starts ${text.slice(0, 40)}`);
	}

	/** A call that succeeded left one mark, one that was not run none, and an interrupted one at most one. */
	checkMarks(): void {
		const { world, findings } = this.#stage;
		for (const [name, fates] of Object.entries(this.#marks)) {
			const marks = Object.groupBy(world.read(`${this.#folder}/${name}`).split("\n"), String);
			for (const [id, fate] of fates) {
				const runs = marks[id]?.length ?? 0;
				const detail = `call ${id} (${fate}) has ${runs} marks in ${name}`;
				findings.expect(runs <= 1, "call run twice", detail);
				findings.expect(fate === "interrupted" || runs === Number(fate === "done"), "wrong result", detail);
				if (fate === "interrupted") findings.count(`interrupted marks that were ${runs ? "" : "not "}made`);
			}
		}
	}

	#write(id: number): Promise<void> {
		const next = content(id, this.#dice.pick(LINES));
		return this.#change("write", { path: this.#file, content: next }, next);
	}

	#edit(id: number): Promise<void> {
		const { edit, stamp, lines } = parse(this.#held);
		const edits = ["begin", "end"].map((word) => ({ oldText: `${word} ${edit}`, newText: `${word} ${id}` }));
		return this.#change("edit", { path: this.#file, edits }, content(stamp, lines ?? 0, id));
	}

	async #change(tool: string, args: object, next: string): Promise<void> {
		const fate = await this.#call(tool, args, ({ isError }) => !isError);
		const allowed = { done: [next], interrupted: [this.#held, next], "not run": [this.#held] }[fate];
		this.#held = this.#stage.world.read(this.#file);
		const check = fate === "interrupted" ? "torn file" : "wrong result";
		this.#stage.findings.expect(allowed.includes(this.#held), check, `${this.#file} after ${tool} (${fate})`);
	}

	async #markByEdit(id: number): Promise<void> {
		const args = { path: `${this.#folder}/edits`, edits: [{ oldText: "END", newText: `${id}\nEND` }] };
		this.#marks.edits.set(id, await this.#call("edit", args, ({ isError }) => !isError));
	}

	async #markByCommand(id: number): Promise<void> {
		const more = this.#dice.chance(0.02) ? "seq 30000" : this.#dice.pick([":", ":", "sleep 0.005", "true &"]);
		const args = { command: `echo ${id} >>${this.#folder}/commands\n${more}\necho ${id}` };
		const run = () => this.#call("bash", args, ({ text, isError }) => !isError && text.includes(`${id}\n`));
		this.#marks.commands.set(id, await run());
		if (this.#stage.sabotage && this.#dice.chance(0.1)) await run();
	}

	async #endCommand(): Promise<void> {
		const stop = new AbortController();
		const timeout = this.#dice.chance(0.5) ? 0.02 : undefined;
		if (!timeout) setTimeout(() => stop.abort(), this.#dice.below(20));
		const isRight = ({ text }: ToolResult) => (timeout ? /timed out/ : /aborted/).test(text);
		await this.#call("bash", { command: SCATTERED, timeout }, isRight, { signal: stop.signal });
	}

	async #look(): Promise<void> {
		const { edit, lines } = parse(this.#held);
		const path = this.#folder;
		const names = "commands\nedits\nfile";
		const read = ["read", { path: this.#file, offset: lines + 2 }, `end ${edit}\n`] as const;
		const [tool, args, expected] = this.#dice.pick([
			read,
			read,
			["grep", { pattern: "^end ", path, glob: "file" }, `file:${lines + 2}: end ${edit}`],
			["find", { pattern: "[a-z]*", path }, names],
			["ls", { path }, names],
		] as const);
		await this.#call(tool, args, ({ text }) => text.replace(/^\.pi-sbx-.*\n/gm, "") === expected);
	}

	async #call(
		tool: string,
		args: object,
		isRight: (result: ToolResult) => boolean,
		options?: CallOptions,
	): Promise<Fate> {
		const { call, findings, settled } = this.#stage;
		const result = await call(tool, args, options);
		const said = result.isError && /^This call was (interrupted|not run)/m.exec(result.text)?.[1];
		findings.count(said ? `calls ${said}` : `${tool} calls answered`);
		if (said) await settled();
		else findings.expect(isRight(result), "wrong result", `${tool} in ${this.#folder}: ${result.text}`);
		return (said || "done") as Fate;
	}
}
