/** Runs the subcommands that the controller carries out, and shows what came of them. */

import { showPages } from "./dialogs/pager.ts";
import type { CommandName } from "./generated.ts";
import type { Services } from "./services.ts";

/** `mayRestart` is asked after the command, which may have waited for the user. */
export async function runInController(
	services: Services,
	name: CommandName,
	argument: string,
	mayRestart: (services: Services) => boolean = () => true,
): Promise<void> {
	const { closed, context, router, supervisor, ui } = services;
	const { level, text, restart, isDiff, copy } = await supervisor.ask<"outcome">({
		type: "command",
		name,
		argument,
	});
	if (isDiff && context.mode === "tui") await ui.queueDialog(() => showPages(context, text, closed, "diff"));
	else if (text !== "") ui.notify(level, text);
	if (copy) services.copy.switch(copy);
	if (copy || (restart && mayRestart(services))) router.dispatch({ type: "reselect" });
}

/** Whether nothing names a sandbox and none has been found, so that a new default may apply at once. */
export function lacksSandbox({ router }: Services): boolean {
	const { choice, status, state } = router;
	const isUnnamed = !choice.host && choice.which === undefined && !state.suspension;
	return isUnnamed && (status.phase === "failed" || status.phase === "waiting");
}

/** Returns the function to call on each change of status. The controller knows whether the offer is due. */
export function offerBuiltInSandbox(services: Services): () => void {
	const { context, router, supervisor } = services;
	let isDue = context.mode === "tui";
	return () => {
		if (!isDue || router.status.phase !== "failed" || !supervisor.running || !lacksSandbox(services)) return;
		isDue = false;
		// An error means that the session or the controller has ended, which is reported elsewhere.
		runInController(services, "offer", "", lacksSandbox).catch(() => {});
	};
}
