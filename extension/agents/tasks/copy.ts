/** A task's private copy. It has a controller of its own, since a sandbox is connected to one copy at a time. */

import { connect } from "../../connect.ts";
import type { Services } from "../../services.ts";
import type { Asker } from "../../ui.ts";
import { bounded } from "./result.ts";

/** It covers a stopped sandbox's start. The user may be asked something too. */
const CONNECT_TIMEOUT_MS = 600_000;
const LOST =
	"[pi-sbx: this task's earlier copy was removed, with any change that had not been applied. It has a new one.]";

export class TaskCopy {
	readonly services: Services;
	/** What the controller has had to tell the model, such as conflicts with the user's changes. */
	readonly news: string[] = [];
	/** For both models, if the task had a copy before and this is another. */
	lossNote?: string;
	readonly #id: string;
	readonly #parent: Services;
	readonly #isParentOnCopy: boolean;
	readonly #lifetime = new AbortController();
	#problem = "It was not ready in time.";

	/** `warned` has what any task's copy has warned of. Each would say the same of the sandbox. */
	constructor(parent: Services, id: string, asker: Asker, warned: Set<string>) {
		const { which } = parent.router.status;
		if (parent.router.choice.host || which === undefined)
			throw new Error("This agent works on a private copy, which needs a sandbox, and there is none.");
		const closed = AbortSignal.any([parent.closed, this.#lifetime.signal]);
		const surroundings = { ...parent, closed, options: { ...parent.options, which } };
		const nothing = (): void => {};
		const connection = connect(surroundings, {
			notify: (level, text) => {
				if (level === "info") return;
				this.#problem = text;
				if (!warned.has(text)) parent.ui.notify(level, `For ${asker.name}: ${text}`);
				warned.add(text);
			},
			tellModel: (text) => this.news.push(text),
			copy: () => id,
			statusChanged: nothing,
			storeChoice: nothing,
			saveProcessState: nothing,
			auditHostMode: nothing,
			isSessionFileIn: () => false,
		});
		this.services = { ...surroundings, ...connection };
		this.#id = id;
		this.#parent = parent;
		this.#isParentOnCopy = Boolean(parent.router.status.sandbox?.copy);
	}

	/** Makes the copy if there is none. It `isExpected` to be there when a task goes on. */
	async connect(signal: AbortSignal, { isExpected }: { isExpected: boolean }): Promise<void> {
		if (isExpected && !(await this.#exists())) this.lossNote = LOST;
		signal.throwIfAborted();
		const { router } = this.services;
		const stop = (): void => this.#lifetime.abort();
		signal.addEventListener("abort", stop);
		router.dispatch({ type: "start", location: "none" });
		await router.until(() => router.isSettled, CONNECT_TIMEOUT_MS);
		signal.removeEventListener("abort", stop);
		if (router.status.phase !== "ready")
			throw new Error(`The private copy could not be made. ${this.#problem}`);
	}

	async #exists(): Promise<boolean> {
		const { level, text } = await this.#parent.supervisor.ask<"outcome">({
			type: "command",
			name: "copies",
			argument: "--json",
		});
		if (level !== "info") throw new Error(`The private copy could not be found. ${text}`);
		return (JSON.parse(text) as { id: string }[]).some(({ id }) => id === this.#id);
	}

	/** Ends the connection, and returns the copy's changes as the model is to read them. */
	async close(label: string, { withDiff }: { withDiff: boolean }): Promise<string | undefined> {
		const { router, supervisor } = this.services;
		try {
			if (router.status.phase !== "ready") return undefined;
			supervisor.running?.send({ type: "endTurn", label });
			return withDiff ? [this.lossNote ?? [], await this.#describeChanges()].flat().join("\n") : undefined;
		} finally {
			await supervisor.disconnect({ killJobs: false });
			this.#lifetime.abort();
		}
	}

	async #describeChanges(): Promise<string> {
		const id = this.#id;
		const shows = `\`/sbx diff ${id}\``;
		const outcome = await this.services.supervisor.running
			?.ask<"outcome">({ type: "command", name: "taskDiff", argument: "" })
			.catch(() => undefined);
		if (outcome?.level !== "info")
			return `[pi-sbx: the changes in private copy ${id} could not be read. The user can try ${shows}.] ${bounded(outcome?.text ?? "", "")}`;
		if (!outcome.isDiff) return "[pi-sbx: it changed nothing in its private copy.]";
		const base = this.#isParentOnCopy ? " It was made from the project, without your unapplied changes." : "";
		const note = `[pi-sbx: these changes are in private copy ${id}, and not in your files.${base} The user reviews them with ${shows}, and applies them with \`/sbx apply ${id}\`.]`;
		return `${note}\n${bounded(outcome.text.trimEnd(), `${shows} has all of it.`)}`;
	}
}
