/** One run of a task: from its prompt, through its place in the queue and its session, to its result. */

import type {
	AgentSession,
	AgentSessionEvent,
	ExtensionContext,
	ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import { unlessAborted } from "../../abort.ts";
import type { AgentInfo } from "../../generated.ts";
import { describeForSubagent } from "../../prompt.ts";
import type { Services } from "../../services.ts";
import { messageOf, visible } from "../../text.ts";
import type { Caller } from "../../tools/route.ts";
import type { Asker } from "../../ui.ts";
import { Budget, LAST_STEP } from "../budget.ts";
import { modelOf } from "../model.ts";
import type { Subagent } from "../permissions.ts";
import { rolePrompt } from "../primary.ts";
import { createChildSession } from "./child-session.ts";
import { childTools } from "./child-tools.ts";
import { TaskCopy } from "./copy.ts";
import type { TaskEnvironment } from "./environment.ts";
import { Place, type Places } from "./places.ts";
import type { EndState, TaskRecord, Transcripts } from "./record.ts";
import { type Answer, bounded, type Ending, endingOf, mayGoOn } from "./result.ts";
import { describeCall } from "./rows.ts";

const SUBAGENT =
	"You are a subagent. Nobody answers your questions, and only your last message is passed on.";

export interface RunOptions {
	record: TaskRecord;
	agent: AgentInfo;
	prompt: string;
	parent?: Run;
	/** The caller's, for an agent that names none. */
	inherited: Pick<ExtensionContext, "model" | "thinkingLevel">;
	places: Places;
	transcripts: Transcripts;
	copyWarnings: Set<string>;
	/** Its own task tool, if it may have one. */
	nestedTools(run: Run): ToolDefinition[];
	onChange(): void;
}

export class Run {
	readonly record: TaskRecord;
	readonly agent: AgentInfo;
	readonly parent?: Run;
	readonly subagent: Subagent;
	readonly place: Place;
	/** Its running subagents. */
	readonly children = new Set<Run>();
	/** Its text is safe. It never rejects. */
	readonly done: Promise<Ending>;
	activity = "";
	readonly #environment: TaskEnvironment;
	readonly #options: RunOptions;
	readonly #stopped = new AbortController();
	/** Whether it began in a sandbox, or works for one that did. */
	readonly isPinned: boolean;
	/** Those that it has not begun. */
	readonly #prompts: string[];
	#takesPrompts = true;
	#copy?: TaskCopy;
	#budget?: Budget;
	#startedAt?: number;
	#questions = 0;
	/** The session's own messages lack one that Pi has set aside, to try it again. */
	#lastAnswer?: Answer;

	constructor(environment: TaskEnvironment, options: RunOptions) {
		const { record, agent, parent } = options;
		this.#environment = environment;
		this.#options = options;
		this.record = record;
		this.agent = agent;
		this.parent = parent;
		this.#prompts = [options.prompt];
		this.place = new Place(options.places, this.#stopped.signal, (wait) => this.#budget?.pauseFor(wait));
		this.isPinned = !environment.session.router.choice.host || parent?.isPinned === true;
		this.subagent = {
			agent: agent.name,
			above: parent ? [...parent.subagent.above, parent.agent.name] : [environment.roster.roleName],
			depth: (parent?.subagent.depth ?? 0) + 1,
			asker: { task: record.id, name: `${agent.name} (task ${record.id}: ${visible(record.description)})` },
			copyCwd: parent?.subagent.copyCwd,
			stop: () => this.stop("stopped", "The user refused a call, and stopped it."),
		};
		parent?.children.add(this);
		this.done = this.#run();
	}

	get seconds(): number {
		return this.#startedAt === undefined ? 0 : (performance.now() - this.#startedAt) / 1000;
	}

	get isAsking(): boolean {
		return this.#questions > 0;
	}

	/** Adds a prompt after the one that it is working on. Returns false if it is ending. */
	send(prompt: string): boolean {
		if (this.#takesPrompts) this.#prompts.push(prompt);
		return this.#takesPrompts;
	}

	stop(state: EndState, text: string): void {
		this.#stopped.abort({ state, text } satisfies Ending);
	}

	/** A question with no asker is the sandbox's, and may be what this task is waiting for. */
	onQuestion(question: Promise<unknown>, asker?: Asker): void {
		if (!asker || this.#includes(asker)) this.#budget?.pauseFor(question);
		if (asker !== this.subagent.asker) return;
		const count = (change: number) => (): void => {
			this.#questions += change;
			this.#options.onChange();
		};
		count(1)();
		question.then(count(-1), count(-1));
	}

	#includes(asker: Asker): boolean {
		return asker === this.subagent.asker || [...this.children].some((child) => child.#includes(asker));
	}

	/** The connection of the copy that it, or an agent above it, works on. */
	get copyServices(): Services | undefined {
		return this.#copy?.services ?? this.parent?.copyServices;
	}

	async #run(): Promise<Ending> {
		const { signal } = this.#stopped;
		const { id, description } = this.record;
		await this.place.take();
		let ending = await this.#work().catch((error: unknown): Ending => {
			// It could not begin, and the same prompt would fail again.
			if (!signal.aborted) this.#prompts.length = 0;
			return { state: "error", text: messageOf(error) };
		});
		if (signal.aborted) ending = signal.reason;
		const unread = this.#prompts.length;
		this.#takesPrompts = false;
		this.#budget?.end();
		this.place.leave();
		for (const child of this.children)
			child.stop(
				ending.state === "interrupted" ? ending.state : "stopped",
				"The task that started it has ended.",
			);
		await Promise.all([...this.children].map((child) => child.done));
		const changes = await this.#copy?.close(description, { withDiff: ending.state !== "interrupted" });
		this.parent?.children.delete(this);
		Object.assign(this.record, { state: ending.state, seconds: Math.round(this.seconds * 10) / 10 });
		const rest = `Ask for the rest with task_id ${id}.`;
		const notes = [
			unread > 0 && "[pi-sbx: it ended before it read all that it was sent. Send that again.]",
			ending.state !== "stopped" && signal.aborted && this.record.calls > 0 && mayGoOn(id),
		];
		return { ...ending, text: [bounded(ending.text, rest), ...notes, changes].filter(Boolean).join("\n\n") };
	}

	async #work(): Promise<Ending> {
		const { session: parent } = this.#environment;
		const { signal } = this.#stopped;
		signal.throwIfAborted();
		this.record.state = "running";
		this.#startedAt = performance.now();
		const { timeout } = this.agent;
		const budget = new Budget(this.agent, () =>
			this.stop("error", `It was stopped at its timeout of ${timeout} s.`),
		);
		this.#budget = budget;
		if (this.agent.hasCopy) {
			this.#show("making its copy");
			this.#copy = new TaskCopy(
				this.copyServices ?? parent,
				this.record.id,
				this.subagent.asker,
				this.#options.copyWarnings,
			);
			await this.#copy.connect(signal, { isExpected: this.record.run > 1 });
			this.subagent.copyCwd = this.#copy.services.router.status.sandbox?.cwd;
		}
		this.#show("thinking");
		const session = await this.#createSession(budget);
		try {
			signal.throwIfAborted();
			signal.addEventListener("abort", () => void session.abort());
			session.subscribe((event) => this.#onEvent(session, event));
			this.#limitSteps(session, budget);
			return await this.#converse(session, budget);
		} finally {
			session.dispose();
		}
	}

	#createSession(budget: Budget): Promise<AgentSession> {
		const { pi, permissions, roster, session: parent, sharedPrompt } = this.#environment;
		const { inherited, nestedTools, transcripts } = this.#options;
		const { agent, subagent } = this;
		const isReadOnly = [...subagent.above, agent.name].some((name) => roster.agent(name)?.isReadOnly);
		const services = this.copyServices;
		const caller: Caller = {
			permit: (call) => permissions.permit(call, subagent),
			asker: subagent.asker,
			isPinned: this.isPinned,
			staysInside: isReadOnly || services !== undefined || parent.options.strict,
			services,
		};
		const { cwd, section } = describeForSubagent(services ?? parent, caller);
		return createChildSession(pi, parent.context, {
			cwd,
			model: modelOf(agent, parent.context) ?? inherited.model,
			thinkingLevel: agent.thinking ?? inherited.thinkingLevel,
			sessionManager: transcripts.open(this.record.id),
			tools: childTools(
				this.#environment,
				{ agent, subagent, caller, isReadOnly, budget },
				nestedTools(this),
			),
			shared: sharedPrompt,
			sections: [
				SUBAGENT,
				rolePrompt({ prompt: agent.prompt, isReadOnly }),
				section,
				this.#copy?.lossNote ?? "",
			],
		});
	}

	#limitSteps(session: AgentSession, budget: Budget): void {
		const { agent } = session;
		const { finishTurn } = agent;
		agent.finishTurn = async (turn, signal) => {
			const decision = await finishTurn?.(turn, signal);
			budget.endStep();
			// An abort that came while the prompt was being prepared has not reached the session.
			if (budget.isSpent || this.#stopped.signal.aborted) return { action: "end" };
			const news = this.#copy?.news.splice(0) ?? [];
			if (budget.isAtLastStep) news.push(LAST_STEP);
			if (news.length > 0 && turn.toolResults.length > 0)
				agent.steer({ role: "user", content: news.join("\n"), timestamp: Date.now() });
			return decision ?? undefined;
		};
	}

	/** Works through its prompts, which include the results of its own background tasks. */
	async #converse(session: AgentSession, budget: Budget): Promise<Ending> {
		const [prompts, answers] = [this.#prompts, [] as string[]];
		let state: EndState = "completed";
		while (state === "completed" && !budget.isSpent && !this.#stopped.signal.aborted) {
			if (prompts.length > 0) {
				this.#lastAnswer = undefined;
				await session.prompt(prompts.splice(0).join("\n\n"), { expandPromptTemplates: false });
				const ending = endingOf(this.#lastAnswer);
				state = ending.state;
				answers.push(ending.text);
			} else if (this.children.size > 0) {
				this.#show("waiting for its subagents");
				const first = Promise.race([...this.children].map((child) => child.done));
				await this.place.lendFor(unlessAborted(first, this.#stopped.signal));
			} else break;
		}
		this.#takesPrompts = false;
		const limit = `[pi-sbx: it reached its limit of ${this.agent.steps} steps, and may not have finished.]`;
		return { state, text: [budget.isSpent && limit, ...answers].filter(Boolean).join("\n\n") };
	}

	#onEvent(session: AgentSession, event: AgentSessionEvent): void {
		const { pi, session: parent } = this.#environment;
		if (parent.closed.aborted) return;
		const note = `task ${this.record.id}`;
		if (event.type === "message_end" && event.message.role === "assistant") {
			this.#lastAnswer = event.message;
			const { provider, model, usage } = event.message;
			pi.appendUsage({ kind: "subagent", provider, model, usage, note });
		} else if (event.type === "compaction_end" && event.result?.usage && session.model) {
			const { provider, id: model } = session.model;
			pi.appendUsage({ kind: "subagent", provider, model, usage: event.result.usage, note });
		} else if (event.type === "tool_execution_start") {
			this.record.calls += 1;
			this.#show(describeCall(event.toolName, event.args));
		} else if (event.type === "turn_start") this.#show("thinking");
	}

	#show(activity: string): void {
		this.activity = activity;
		this.#options.onChange();
	}
}
