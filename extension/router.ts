/**
 * Where calls go now, and telling the user so. Host mode, and the generation that ties a call to a
 * selection, are here because they must be synchronous with Pi. The connection's states are the controller's.
 */

import { setTimeout as sleep } from "node:timers/promises";
import { type ExtensionContext, getAgentDir } from "@earendil-works/pi-coding-agent";
import { Questions } from "./dialogs/questions.ts";
import {
	CALL_WAIT_MS,
	type Level,
	type Phase,
	type ReadySandbox,
	type Selection,
	type SharedFolder,
} from "./generated.ts";
import { isWithin, realPath } from "./host/files.ts";
import type { Answer, Controller, ControllerEvents, Request } from "./link/controller.ts";
import { Supervisor } from "./link/supervisor.ts";
import { isBuiltIn, MAX_NAME_LENGTH } from "./names.ts";
import type { Options } from "./options.ts";
import { abridged, messageOf, visible, visibleLines } from "./text.ts";
import { Notes } from "./tools/notes.ts";

/** With no `which`, discovery chooses. In host mode, `which` is what `/sbx on` goes back to. */
export interface Choice {
	host: boolean;
	which?: string;
}

export interface Status {
	phase: Phase;
	which?: string;
	sandbox?: ReadySandbox;
	/** How far the first build has come. */
	progress?: string;
	/** Discovery has looked, and found no sandbox yet. */
	isAbsent?: boolean;
}

const NEXT_STEPS = "Then `/sbx on` tries again, and `/sbx off` runs tools on the host.";
/** Controllers in a row that may die soon after their start, with no call answered, before recovery ends. */
const MAX_RESTARTS = 5;
const SOON_MS = 60_000;
/** Above the time that the controller gives a worker to end its commands. */
const CLOSING_MS = 5000;
const MAX_WARNING_CHARACTERS = 20_000;
const UNDECIDED: Choice = Object.freeze({ host: false });

/** One for each session. Its context goes stale when the session ends, so it is not used after `close`. */
export class Router {
	readonly context: ExtensionContext;
	readonly options: Options;
	choice: Choice = { host: false };
	status: Status = { phase: "waiting" };
	/** Every host folder that a sandbox of this session has had. */
	readonly folders: SharedFolder[] = [];
	/** Notes whose command is not known, or has ended. They go with the next command to end. */
	readonly unclaimedNotes = new Notes();
	readonly supervisor: Supervisor;

	readonly #questions = new Questions(this);
	#lastDialog: Promise<unknown> = Promise.resolve();
	readonly #onChange: () => void;
	readonly #waiters = new Set<() => void>();
	readonly #closed = new AbortController();
	#generation = 0;
	/** Why there is no controller. */
	#failure?: string;
	#lastReady?: Selection & { mode: "recover" };
	#restarts = 0;
	#startedAt = 0;
	#isHeld = false;

	constructor(context: ExtensionContext, options: Options, onChange: () => void) {
		this.context = context;
		this.options = options;
		this.#onChange = onChange;
		this.supervisor = new Supervisor({ ...options, cwd: context.cwd, agentDir: getAgentDir() }, this.closed, {
			progress: (progress) => this.#showBuild(progress),
			started: () => this.#onControllerStart(),
			message: (message) => this.#hear(message),
			exit: (cause) => this.#survive(cause),
		});
	}

	get #controller(): Controller | undefined {
		return this.supervisor.running;
	}

	/** Aborted when the session ends. */
	get closed(): AbortSignal {
		return this.#closed.signal;
	}

	get generation(): number {
		return this.#generation;
	}

	/** Takes effect before it returns: no later call goes where earlier ones went. */
	select(choice: Choice): void {
		this.choice = choice;
		this.#lastReady = undefined;
		this.#restarts = 0;
		if (choice.host) this.#begin({ mode: "host" }, { phase: "host" });
		else if (choice.which && choice.which.length > MAX_NAME_LENGTH) {
			this.suspend();
			this.#fail(`The sandbox's name is over ${MAX_NAME_LENGTH} characters long, so it was dropped.`);
		} else this.#begin({ mode: "sandbox", which: choice.which }, { phase: "waiting", which: choice.which });
	}

	/** Closes tools until the next selection, while it is not yet known what that will be. */
	suspend(): void {
		this.choice = UNDECIDED;
		this.#begin({ mode: "host" }, { phase: "waiting" });
	}

	/** Runs a call in the sandbox that is selected now, or fails. It never runs anything on the host. */
	async call(request: Request): Promise<Answer> {
		const generation = this.#generation;
		if (this.choice.host) throw new Error("This call was not run: sandboxing is off. `/sbx on` turns it on.");
		const canSend = (): boolean => Boolean(this.#controller) && !this.#isHeld;
		if (!canSend() && !this.#failure) {
			await this.until(() => canSend() || Boolean(this.#failure), CALL_WAIT_MS, request.signal);
		}
		if (request.signal?.aborted)
			throw new Error(request.tool.name === "bash" ? "Command aborted" : "Operation aborted");
		if (this.#controller && !this.#isHeld && !this.#failure) {
			const answer = await this.#controller.call(generation, request);
			this.#restarts = 0;
			return answer;
		}
		const why =
			this.#failure ??
			`pi-sbx is still starting (${this.status.progress ?? (this.#isHeld ? "it is reading .pi/" : "no controller yet")}). Try again shortly.`;
		throw new Error(`This call was not run: there is no usable sandbox. ${why}`);
	}

	/** No call is sent before `work` is done. */
	holdCallsUntil(work: Promise<unknown>): void {
		this.#isHeld = true;
		void work.then(() => {
			this.#isHeld = false;
			this.#wake();
		});
	}

	/** Ends the worker and its commands ahead of the session's end, and waits for that. */
	async disconnect({ killJobs }: { killJobs: boolean }): Promise<void> {
		const controller = this.#controller;
		if (!controller) return;
		if (killJobs) controller.send({ type: "killJobs" });
		const waited = new AbortController();
		await Promise.race([controller.close(), sleep(CLOSING_MS, undefined, { signal: waited.signal })]);
		waited.abort();
	}

	/** Whether the sandbox that is ready has Pi's working directory. It may mount only other folders. */
	get sharesWorkspace(): boolean {
		const cwd = realPath(this.context.cwd);
		return this.status.sandbox?.folders.some(({ host }) => isWithin(cwd, host)) ?? false;
	}

	/** Whether the selected sandbox may keep back some of what lies in its mounts. */
	get hidesFiles(): boolean {
		return this.choice === UNDECIDED || isBuiltIn(this.choice.which);
	}

	/** Waits until a change of status makes `condition` true, or else gives up. */
	until(condition: () => boolean, milliseconds: number, signal?: AbortSignal): Promise<void> {
		return new Promise((resolve) => {
			const finish = (): void => {
				clearTimeout(timer);
				this.#waiters.delete(check);
				signal?.removeEventListener("abort", finish);
				resolve();
			};
			const check = (): void => {
				if (condition() || this.closed.aborted || signal?.aborted) finish();
			};
			const timer = setTimeout(finish, milliseconds);
			this.#waiters.add(check);
			signal?.addEventListener("abort", finish);
			check();
		});
	}

	/** Shows a dialog once those before it have closed. Pi would put one in another's place. */
	inTurn<T>(show: () => Promise<T>): Promise<T> {
		const dialog = this.#lastDialog.then(show);
		this.#lastDialog = dialog.catch(() => {});
		return dialog;
	}

	notify(level: Level, text: string): void {
		if (this.closed.aborted) return;
		// A warning may quote a file of any size.
		const shown = level === "warning" ? abridged(text, MAX_WARNING_CHARACTERS) : text;
		if (this.context.hasUI) this.context.ui.notify(shown, level);
		else process.stderr.write(`pi-sbx: ${shown}\n`);
	}

	close(): void {
		this.#closed.abort();
		this.choice = { ...this.choice, host: false };
		this.#failure = "The session has ended.";
		this.#wake();
	}

	#begin(selection: Selection, status: Status): void {
		if (this.closed.aborted) return;
		const generation = ++this.#generation;
		this.#failure = undefined;
		const send = (controller: Controller): void => controller.send({ type: "select", generation, selection });
		if (this.#controller) send(this.#controller);
		else if (selection.mode !== "host") {
			this.supervisor.controller().then(
				(controller) => {
					if (generation === this.#generation) send(controller);
					this.#wake();
				},
				(error: unknown) => generation === this.#generation && this.#fail(visibleLines(messageOf(error))),
			);
		}
		this.#show(status);
	}

	#hear(message: Parameters<ControllerEvents["message"]>[0]): void {
		if (message.type === "notice") {
			this.notify(message.level, message.text);
		} else if (message.type === "note") {
			this.unclaimedNotes.add(message.text);
		} else if (message.type === "absent") {
			if (message.generation !== this.#generation) return;
			this.status = { ...this.status, isAbsent: true };
			this.#wake();
		} else if (message.type === "question") {
			if (this.#controller) void this.#questions.ask(this.#controller, message);
		} else if (message.type === "withdrawn") {
			this.#questions.withdraw(message.question);
		} else if (message.generation === this.#generation && message.phase !== "host") {
			const { phase, which, sandbox } = message;
			if (which && sandbox) {
				this.#lastReady = { mode: "recover", which, worker: sandbox.worker };
				const known = (folder: SharedFolder): boolean =>
					this.folders.some(({ host, writable }) => host === folder.host && writable === folder.writable);
				this.folders.push(...sandbox.folders.filter((folder) => !known(folder)));
			} else if (phase === "failed") this.#lastReady = undefined;
			this.#show({ phase, which: which ?? undefined, sandbox: sandbox ?? undefined });
		}
	}

	/** A command such as `/sbx policy` starts a controller too, and then the last one's failure is history. */
	#onControllerStart(): void {
		this.#startedAt = performance.now();
		if (this.#failure && this.choice !== UNDECIDED) this.select(this.choice);
	}

	/** A controller that never got ready, or keeps dying, is not started again, or a broken one would loop. */
	#survive(cause: string): void {
		this.#questions.withdraw();
		const recovery = this.#lastReady;
		this.#lastReady = undefined;
		if (this.choice.host) return;
		this.#restarts = performance.now() - this.#startedAt < SOON_MS ? this.#restarts + 1 : 0;
		if (recovery && this.#restarts <= MAX_RESTARTS) {
			this.notify(
				"info",
				`${cause}\nReconnecting. Interrupted calls are not run again. Files that the host obeys, such as git's hooks, may have changed unreported since the last turn.`,
			);
			this.#begin(recovery, { phase: "reconnecting", which: recovery.which });
		} else this.#fail(`${cause}\nIf it keeps stopping, reinstall pi-sbx.`);
	}

	#showBuild(progress: string): void {
		if (this.choice.host) return;
		// The menu or the doctor has started it again, so the last one's failure is history.
		if (this.#failure) this.select(this.choice);
		this.#show({ ...this.status, progress });
	}

	#fail(cause: string): void {
		if (this.closed.aborted) return;
		this.#failure = `${cause}\n${NEXT_STEPS}`;
		this.notify("warning", `Tools are unavailable. ${this.#failure}`);
		this.#show({ phase: "failed", which: this.status.which });
	}

	#show(status: Status): void {
		if (this.closed.aborted) return;
		this.status = status;
		this.context.ui.setStatus("pi-sbx", visible(`sbx: ${footer(status, this.sharesWorkspace)}`));
		this.#onChange();
		this.#wake();
	}

	#wake(): void {
		for (const check of [...this.#waiters]) check();
	}
}

function footer({ phase, which = "no sandbox", progress }: Status, sharesWorkspace: boolean): string {
	if (progress) return progress;
	if (phase === "host") return "host (disabled)";
	if (phase === "waiting") return "waiting for sandbox";
	if (phase !== "ready") return `${phase}: ${which}`;
	return sharesWorkspace ? which : `${which} (files not shared)`;
}
