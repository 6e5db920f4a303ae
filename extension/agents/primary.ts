/** Makes the primary agent follow its role: the model, the prompt, and the limits on steps and time. */

import type { ExtensionAPI, ExtensionContext, ToolCallEventResult } from "@earendil-works/pi-coding-agent";
import type { AgentInfo } from "../generated.ts";
import { Failure } from "../link/failure.ts";
import type { Services } from "../services.ts";
import { messageOf } from "../text.ts";
import { failAtExit } from "../unattended.ts";
import { Budget, LAST_STEP, NO_STEPS } from "./budget.ts";
import { modelOf } from "./model.ts";

export const READ_ONLY = "You are read-only: a command can write only in $TMPDIR, which is removed after it.";

export class Primary {
	budget?: Budget;
	readonly #pi: ExtensionAPI;
	readonly #services: Services;
	readonly #role: () => AgentInfo | undefined;
	/** What the session had before a role replaced it. */
	#own: { model?: ExtensionContext["model"]; thinking?: ExtensionContext["thinkingLevel"] } = {};
	#refusedCalls = 0;

	constructor(pi: ExtensionAPI, services: Services, role: () => AgentInfo | undefined) {
		this.#role = role;
		this.#pi = pi;
		this.#services = services;
		services.ui.onQuestion.add((question) => this.budget?.pauseFor(question));
		services.closed.addEventListener("abort", () => this.end());
	}

	/** Takes the role's model and thinking level, or gives back those that an earlier role replaced. */
	async adopt(role: AgentInfo): Promise<void> {
		const { context, ui } = this.#services;
		try {
			const [ownModel, ownThinking] = [
				this.#own.model ?? context.model,
				this.#own.thinking ?? context.thinkingLevel,
			];
			const model = modelOf(role, context) ?? this.#own.model;
			const thinking = role.thinking ?? this.#own.thinking;
			if (model && !(await this.#pi.setModel(model)))
				throw new Error(`Pi has no key for ${model.provider}. Use \`/login\`.`);
			if (thinking) this.#pi.setThinkingLevel(thinking);
			this.#own = {
				model: role.model === null ? undefined : ownModel,
				thinking: role.thinking === null ? undefined : ownThinking,
			};
		} catch (error) {
			ui.notify("warning", `The model stays as it is. ${messageOf(error)}`);
		}
	}

	/** Each prompt has the whole of the role's budget. */
	begin(): void {
		const { context, ui } = this.#services;
		const role = this.#role();
		this.end();
		if (!role || (role.steps === null && role.timeout === null)) return;
		this.budget = new Budget(role, () => {
			ui.notify("warning", `Agent ${role.name} was stopped at its timeout of ${role.timeout} s.`);
			if (!context.hasUI) failAtExit();
			context.abort();
		});
	}

	/** Blocks a call of the last step. */
	refusal(): ToolCallEventResult | undefined {
		if (!this.budget?.isAtLastStep) return undefined;
		this.#refusedCalls += 1;
		return { block: true, terminate: true, reason: Failure.notRun(NO_STEPS).message };
	}

	endStep(calls: number): void {
		const [{ budget }, refused] = [this, this.#refusedCalls];
		this.#refusedCalls = 0;
		budget?.endStep();
		if (calls === 0 || !budget?.isAtLastStep) return;
		if (!budget.isSpent) {
			const message = { customType: "pi-sbx-news", content: LAST_STEP, display: false };
			this.#pi.sendMessage(message, { deliverAs: "steer" });
			return;
		}
		const { context, ui } = this.#services;
		ui.notify(
			"warning",
			`Agent ${budget.agent.name} was stopped at its limit of ${budget.agent.steps} steps.`,
		);
		if (!context.hasUI) failAtExit();
		// Refused calls end the run. One that Pi found invalid never came to be refused.
		if (refused < calls) context.abort();
	}

	end(): void {
		this.budget?.end();
		this.budget = undefined;
	}
}

export function rolePrompt({ prompt, isReadOnly }: Pick<AgentInfo, "prompt" | "isReadOnly">): string {
	return [prompt, isReadOnly && READ_ONLY].filter(Boolean).join("\n");
}
