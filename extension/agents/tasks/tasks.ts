/** A session's tasks: it starts and stops them, and keeps their records. */

import type { AgentToolResult, ToolDefinition } from "@earendil-works/pi-coding-agent";
import { unlessAborted } from "../../abort.ts";
import type { AgentInfo } from "../../generated.ts";
import { Failure } from "../../link/failure.ts";
import { messageOf, visible } from "../../text.ts";
import { Board } from "./board.ts";
import { Delivery } from "./delivery.ts";
import type { TaskEnvironment } from "./environment.ts";
import { Places } from "./places.ts";
import { isLive, loadRecords, saveRecord, type TaskRecord, Transcripts } from "./record.ts";
import { type Ending, mayGoOn, taskXml } from "./result.ts";
import type { Row } from "./rows.ts";
import { Run } from "./run.ts";
import { type TaskCall, taskTool } from "./tool.ts";

const MAX_DEPTH = 3;
/** How many tasks may run or wait at one time. */
const MAX_LIVE = 64;
const MAX_DESCRIPTION_CHARACTERS = 80;

export class Tasks {
	readonly records: Map<string, TaskRecord>;
	readonly transcripts: Transcripts;
	readonly places: Places;
	readonly delivery: Delivery;
	readonly #environment: TaskEnvironment;
	/** Each live run, and the promise that its end has been recorded. */
	readonly #live = new Map<string, { run: Run; ended: Promise<string> }>();
	readonly #board: Board;
	readonly #copyWarnings = new Set<string>();

	constructor(environment: TaskEnvironment) {
		const { pi, roster, session } = environment;
		this.#environment = environment;
		this.records = loadRecords(session.context);
		this.transcripts = new Transcripts(session.context);
		this.places = new Places(() => roster.maxSubagents);
		this.delivery = new Delivery(pi, session);
		this.#board = new Board(session, () => [...this.#live.values()].map(({ run }) => this.row(run.record)));
		session.ui.onQuestion.add((question, asker) => {
			for (const { run } of this.#live.values()) run.onQuestion(question, asker);
		});
		for (const record of [...this.records.values()].filter(isLive)) {
			const next = this.transcripts.has(record.id)
				? mayGoOn(record.id)
				: "[pi-sbx: it never began. Start it again.]";
			const result = `The session ended before this task did.\n\n${next}`;
			// No call waits for it any more, so its result comes as a message.
			saveRecord(pi, Object.assign(record, { state: "interrupted", isBackground: true, result }));
		}
		this.delivery.catchUp([...this.records.values()]);
	}

	/** The tool with which `caller` starts subagents. `parent` is its own run, if it is a subagent itself. */
	tool(caller: AgentInfo, parent?: Run): ToolDefinition {
		const agents = caller.subagents.flatMap((name) => this.#environment.roster.agent(name) ?? []);
		return taskTool(agents, (call) => this.#call(call, caller, parent));
	}

	row(record: TaskRecord): Row {
		const { result: _, ...row } = record;
		const run = isLive(record) ? this.#live.get(record.id)?.run : undefined;
		if (!run) return row;
		const activity = run.isAsking ? "waiting for your answer" : run.activity;
		return { ...row, seconds: Math.floor(run.seconds), activity };
	}

	/** Resolves when it has ended. */
	async stop(id: string): Promise<void> {
		const live = this.#live.get(id);
		live?.run.stop("stopped", "The user stopped it.");
		await live?.ended;
	}

	async interruptAll(): Promise<void> {
		for (const { run } of this.#live.values())
			run.stop("interrupted", "The session ended before this task did.");
		await this.untilAllEnd();
	}

	async untilAllEnd(): Promise<void> {
		await Promise.all([...this.#live.values()].map(({ ended }) => ended));
	}

	async #call(call: TaskCall, caller: AgentInfo, parent?: Run): Promise<AgentToolResult<Row>> {
		const { input, signal, onUpdate } = call;
		const { permissions, roster } = this.#environment;
		await unlessAborted(roster.usable(), signal);
		const agent = roster.agent(input.subagent_type);
		if (!agent || agent.mode === "primary") {
			const names = caller.subagents.filter((name) => !roster.agent(name)?.isHidden).join(", ");
			throw Failure.notRun(
				`"${visible(input.subagent_type.slice(0, 100))}" is not a subagent. These are: ${names}.`,
			);
		}
		if (input.prompt.trim() === "") throw Failure.notRun("its prompt is empty.");
		const target = { kind: "agent", name: agent.name } as const;
		await permissions.permit({ tool: "task", input, place: "sandbox", signal }, parent?.subagent, target);
		const earlier = input.task_id ? this.#ownRecord(input.task_id, agent, parent) : undefined;
		let live = earlier && this.#live.get(earlier.id);
		// One that is just ending takes no more prompts, and so runs again.
		while (live && !signal?.aborted && !live.run.send(input.prompt))
			live = await live.ended.then(() => this.#live.get(input.task_id ?? ""));
		if (signal?.aborted) throw Failure.notRun("it was aborted.");
		const { run, ended } = live ?? this.#start(call, agent, parent, earlier && this.records.get(earlier.id));
		const { record } = run;
		const result = (text: string): AgentToolResult<Row> => ({
			content: [{ type: "text", text: taskXml(record, text) }],
			details: this.row(record),
			...(!isLive(record) && record.state !== "completed" && { isError: true }),
		});
		if (input.background) {
			// A free place is taken a moment later.
			await new Promise(setImmediate);
			const comes = record.isBackground ? "as a message" : "with the call that waits for it";
			return result(`Its result comes ${comes}. Do not wait or ask for it.`);
		}
		record.isBackground = false;
		const update = (): void => onUpdate?.({ content: [], details: this.row(record) });
		const stop = (): void => run.stop("stopped", "It was aborted.");
		this.#board.watchers.add(update);
		signal?.addEventListener("abort", stop);
		update();
		const waiting = ended.finally(() => this.#board.watchers.delete(update));
		const text = await (parent ? parent.place.lendFor(waiting) : waiting);
		signal?.removeEventListener("abort", stop);
		return result(text);
	}

	#ownRecord(id: string, agent: AgentInfo, parent?: Run): TaskRecord {
		const record = this.records.get(id);
		const refuse = (why: string): Failure => Failure.notRun(`${why} Leave out task_id to start a new task.`);
		if (!record || record.parent !== parent?.record.id)
			throw refuse(`you have started no task "${visible(id.slice(0, 100))}".`);
		if (record.agent !== agent.name)
			throw refuse(`task ${id} belongs to the agent ${visible(record.agent)}.`);
		if (!isLive(record) && !this.transcripts.has(id))
			throw refuse(`task ${id} never began, or its transcript is gone.`);
		return record;
	}

	#start(
		{ input, context }: TaskCall,
		agent: AgentInfo,
		parent?: Run,
		earlier?: TaskRecord,
	): { run: Run; ended: Promise<string> } {
		const { pi, permissions, registry, roster } = this.#environment;
		if (roster.maxSubagents === 0) throw Failure.notRun("the user has turned subagents off.");
		if (this.#live.size >= MAX_LIVE)
			throw Failure.notRun(
				`${MAX_LIVE} tasks are running or waiting, which is the limit. Wait for some to end.`,
			);
		const description = input.description.trim();
		const record: TaskRecord = {
			version: 1,
			id: earlier?.id ?? this.transcripts.newId(),
			parent: parent?.record.id,
			agent: agent.name,
			description:
				description.length > MAX_DESCRIPTION_CHARACTERS
					? `${description.slice(0, MAX_DESCRIPTION_CHARACTERS).toWellFormed()}…`
					: description.toWellFormed(),
			state: "queued",
			run: (earlier?.run ?? 0) + 1,
			isBackground: input.background === true,
			calls: 0,
			seconds: 0,
		};
		this.records.set(record.id, record);
		saveRecord(pi, record);
		const run = new Run(this.#environment, {
			record,
			agent,
			parent,
			prompt: input.prompt,
			inherited: { model: context.model, thinkingLevel: context.thinkingLevel },
			places: this.places,
			transcripts: this.transcripts,
			copyWarnings: this.#copyWarnings,
			nestedTools: (own) => (agent.mayNest && own.subagent.depth < MAX_DEPTH ? [this.tool(agent, own)] : []),
			onChange: () => this.#board.drawSoon(),
		});
		const live = { run, ended: run.done.then((ending) => this.#end(run, ending)) };
		this.#live.set(record.id, live);
		// Its calls are part of a turn, also after the parent's has ended. A copy has turns of its own.
		if (!agent.hasCopy)
			void this.#environment.session.turns.during(`task: ${record.description}`, () => run.done);
		registry.taskEvents.emit({
			type: "start",
			context: permissions.context(run.subagent),
			description: record.description,
		});
		this.#board.drawSoon();
		return live;
	}

	#end({ record, parent, subagent }: Run, { state, text }: Ending): string {
		const { pi, changes, permissions, registry, session } = this.#environment;
		this.#live.delete(record.id);
		if (session.closed.aborted) return text;
		if (record.isBackground) record.result = text;
		try {
			saveRecord(pi, record);
		} catch (error) {
			session.ui.notify(
				"warning",
				`The end of task ${record.id} could not be saved: ${visible(messageOf(error))}`,
			);
		}
		this.#board.draw();
		const context = permissions.context(subagent);
		registry.taskEvents.emit({ type: "end", context, description: record.description, state, text });
		if (!record.isBackground || state === "interrupted") return text;
		if (parent) parent.send(taskXml(record, text));
		else {
			void changes.check();
			this.delivery.add(record);
		}
		return text;
	}
}
