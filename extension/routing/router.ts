/** The shell around the routing reducer. It holds the state, keeps the clock and carries the effects out. */

import type { Level, SharedFolder } from "../generated.ts";
import type { Answer, Request } from "../link/controller.ts";
import { Failure } from "../link/failure.ts";
import type { Supervisor } from "../link/supervisor.ts";
import { messageOf, visibleLines } from "../text.ts";
import { nextDeadline } from "./calls.ts";
import { reduce } from "./reducer.ts";
import type { Choice, Effect, Event, ProcessState, Source, State, Status } from "./state.ts";

/** The effects that need Pi or the host's files. */
export interface RouterHooks {
	notify(level: Level, text: string): void;
	statusChanged(): void;
	storeChoice(choice: Choice): void;
	saveProcessState(values: ProcessState): void;
	/** Throws if the record cannot be written. */
	auditHostMode(on: boolean, source: Source): void;
	isSessionFileIn(folder: string): boolean;
	/** The id of the private copy that the session works on, if any. */
	copy(): string | undefined;
}

interface UnsentCall {
	send(generation: number): void;
	refuse(failure: Failure): void;
}

function startFailed(generation: number, error: unknown): Event {
	return { type: "controllerStartFailed", generation, cause: visibleLines(messageOf(error)) };
}

/** Each session has its own. */
export class Router {
	/** How many calls have been made, and how many of them never ran. */
	readonly counts = { made: 0, notRun: 0 };
	#state: State;
	readonly #supervisor: Supervisor;
	readonly #closed: AbortSignal;
	readonly #hooks: RouterHooks;
	/** Effects not yet carried out. A hook may dispatch, and its effects must come after the earlier ones. */
	readonly #effects: Effect[] = [];
	readonly #unsentCalls = new Map<number, UnsentCall>();
	readonly #waiters = new Set<() => void>();
	#timer?: NodeJS.Timeout;
	#pendingSelection = new AbortController();

	constructor(state: State, supervisor: Supervisor, closed: AbortSignal, hooks: RouterHooks) {
		this.#state = state;
		this.#supervisor = supervisor;
		this.#closed = closed;
		this.#hooks = hooks;
		closed.addEventListener("abort", () => this.dispatch({ type: "close" }));
	}

	get state(): Readonly<State> {
		return this.#state;
	}

	get choice(): Choice {
		return this.#state.choice;
	}

	get status(): Status {
		return this.#state.status;
	}

	/** Whether the wait for a sandbox is over: it is ready, it has failed, or sandboxing is off. */
	get isSettled(): boolean {
		return ["ready", "failed", "host"].includes(this.status.phase);
	}

	/** Applies an event. The new state is in force, and its effects are carried out, before this returns. */
	dispatch(event: Event): void {
		const { state, effects } = reduce(this.#state, event, performance.now());
		this.#state = state;
		this.#effects.push(...effects);
		// A hook that throws must not leave a call unanswered, so the other effects still run.
		const errors: unknown[] = [];
		for (let effect = this.#effects.shift(); effect; effect = this.#effects.shift()) {
			try {
				this.#carryOut(effect);
			} catch (error) {
				errors.push(error);
			}
		}
		this.#scheduleTick();
		for (const check of [...this.#waiters]) check();
		if (errors.length > 0) throw errors[0];
	}

	/** Runs a call in the sandbox that is selected now, or fails. It never runs anything on the host. */
	async call(request: Request): Promise<Answer> {
		const { signal, tool } = request;
		const aborted = () =>
			new Failure("notRun", tool.name === "bash" ? "Command aborted" : "Operation aborted");
		if (signal?.aborted) throw aborted();
		const id = ++this.counts.made;
		const { promise, resolve, reject } = Promise.withResolvers<Answer>();
		const onAbort = (): void => {
			this.#takeCall(id)?.refuse(aborted());
			this.dispatch({ type: "callAborted", id });
		};
		this.#unsentCalls.set(id, {
			send: (generation) => resolve(this.#supervisor.call(generation, request)),
			refuse: reject,
		});
		signal?.addEventListener("abort", onAbort);
		try {
			this.dispatch({ type: "call", id });
			const answer = await promise;
			this.dispatch({ type: "callAnswered" });
			return answer;
		} catch (error) {
			if (error instanceof Failure && error.kind === "notRun") this.counts.notRun += 1;
			throw error;
		} finally {
			signal?.removeEventListener("abort", onAbort);
		}
	}

	/** Sends no call before `work` is done. */
	holdCallsUntil(work: Promise<unknown>): void {
		this.dispatch({ type: "holdCalls" });
		void work.then(() => this.dispatch({ type: "releaseCalls" }));
	}

	/** Starts work that will select later, such as a menu. A newer selection or the session's end aborts it. */
	beginSelection(): AbortSignal {
		this.#pendingSelection.abort();
		this.#pendingSelection = new AbortController();
		return AbortSignal.any([this.#pendingSelection.signal, this.#closed]);
	}

	/** Waits until the state meets `condition`, the session ends or the timeout passes. */
	until(condition: () => boolean, timeoutMs: number): Promise<void> {
		return new Promise((resolve) => {
			const finish = (): void => {
				clearTimeout(timer);
				this.#waiters.delete(check);
				resolve();
			};
			const check = (): void => {
				if (condition() || this.#state.isClosed) finish();
			};
			const timer = setTimeout(finish, timeoutMs);
			this.#waiters.add(check);
			check();
		});
	}

	#carryOut(effect: Effect): void {
		switch (effect.type) {
			case "startController":
				this.#supervisor
					.controller()
					.catch((error: unknown) => this.dispatch(startFailed(effect.generation, error)));
				break;
			case "select":
				this.#supervisor.running?.send({ ...effect, copy: this.#hooks.copy() });
				break;
			case "sendCall":
				this.#takeCall(effect.id)?.send(effect.generation);
				break;
			case "refuseCall":
				this.#takeCall(effect.id)?.refuse(effect.failure);
				break;
			case "checkStoredName":
				void this.#checkStoredName(effect.generation, effect.which)
					.catch((error: unknown) => startFailed(effect.generation, error))
					.then((event) => this.dispatch(event));
				break;
			case "checkSessionFile":
				void this.#isSessionFileTrusted()
					.catch(() => false)
					.then((isTrusted) =>
						this.dispatch({ type: "sessionFileChecked", generation: effect.generation, isTrusted }),
					);
				break;
			case "cancelPendingSelection":
				this.#pendingSelection.abort();
				break;
			case "storeChoice":
				this.#hooks.storeChoice(effect.choice);
				break;
			case "saveProcessState":
				this.#hooks.saveProcessState(effect.values);
				break;
			case "auditHostMode":
				try {
					this.#hooks.auditHostMode(effect.on, effect.source);
				} catch (error) {
					this.#hooks.notify("warning", messageOf(error));
				}
				break;
			case "notify":
				this.#hooks.notify(effect.level, effect.text);
				break;
			default:
				effect.type satisfies "statusChanged";
				this.#hooks.statusChanged();
		}
	}

	/** Removes a call in order to send or refuse it, so that it cannot be sent twice. */
	#takeCall(id: number): UnsentCall | undefined {
		const call = this.#unsentCalls.get(id);
		this.#unsentCalls.delete(id);
		return call;
	}

	#scheduleTick(): void {
		clearTimeout(this.#timer);
		const deadline = nextDeadline(this.#state);
		if (deadline === undefined) return;
		const delay = Math.max(0, deadline - performance.now());
		this.#timer = setTimeout(() => this.dispatch({ type: "tick" }), delay);
	}

	async #checkStoredName(generation: number, text: string): Promise<Event> {
		const { name } = await this.#supervisor.ask<"resolved">({ type: "resolve", text, isTyped: false });
		return { type: "storedNameChecked", generation, isRestorable: name?.capabilities.isRestorable === true };
	}

	/** Trusts the session's file if no sandbox, listed or used in this session, can write it. */
	async #isSessionFileTrusted(): Promise<boolean> {
		const { shared, problem } = await this.#supervisor.ask<"offers">({ type: "list" });
		const canWriteIt = ({ writable, host }: SharedFolder): boolean =>
			writable && this.#hooks.isSessionFileIn(host);
		return problem === null && ![...this.#state.folders, ...shared].some(canWriteIt);
	}
}
