/** Passes on the events by which the primary agent is held to its steps and its time. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Primary } from "./primary.ts";

/** `primary` returns nothing in a session that uses no agents. */
export function followSteps(pi: ExtensionAPI, primary: () => Primary | undefined): void {
	pi.on("message_start", ({ message }) => (message.role === "user" ? primary()?.begin() : undefined));
	// A run may begin with a task's result, and not with a prompt.
	pi.on("agent_start", () => (primary()?.budget ? undefined : primary()?.begin()));
	pi.on("tool_call", () => primary()?.refusal());
	pi.on("turn_end", ({ toolResults }) => primary()?.endStep(toolResults.length));
	pi.on("agent_settled", () => primary()?.end());
	// Other extensions' dialogs are questions too.
	let question: PromiseWithResolvers<void> | undefined;
	pi.on("ui_prompt_start", () => {
		question?.resolve();
		question = Promise.withResolvers();
		primary()?.budget?.pauseFor(question.promise);
	});
	pi.on("ui_prompt_end", () => question?.resolve());
}
