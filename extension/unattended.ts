/** How a Pi with no user ends: its summary on stderr, and its exit status. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { type CommandName, NOT_RUN_STATUS } from "./generated.ts";
import type { CurrentSession, Session } from "./session.ts";
import { visible } from "./text.ts";

/** Makes Pi exit with a failure where it would have succeeded. Pi sets its own status last. */
export function failAtExit(): void {
	process.once("exit", (code) => {
		if (code === 0) process.exitCode = NOT_RUN_STATUS;
	});
}

export function summariseAtEnd(pi: ExtensionAPI, current: CurrentSession): void {
	pi.on("session_shutdown", async (_event, context) => {
		if (context.hasUI) return;
		const session = current();
		const text = await summary(session);
		if (text !== undefined) session.ui.notify("info", text);
	});
}

/** There is none for a session that made no call. */
async function summary({ approvals, router, supervisor }: Session): Promise<string | undefined> {
	const ask = async (name: CommandName): Promise<string> => {
		const outcome = await supervisor.running
			?.ask<"outcome">({ type: "command", name, argument: "" })
			.catch(() => undefined);
		return outcome?.level === "info" ? outcome.text : "";
	};
	const network = await ask("summary");
	const { made, notRun } = router.counts;
	const { ran, refused } = approvals.counts;
	const parts = [
		made > notRun ? `${calls(made - notRun)} in ${visible(router.status.which ?? "the sandbox")}` : "",
		notRun > 0 ? `${calls(notRun)} not run` : "",
		ran > 0 ? `${calls(ran)} on the host` : "",
		refused > 0 ? `${calls(refused)} refused on the host` : "",
	].filter(Boolean);
	if (parts.length === 0) return undefined;
	const hasRecords = network !== "" || ran + refused > 0;
	return `Summary: ${parts.join(", ")}.${network}${hasRecords ? " `pi-sbx log` has the record." : ""}${await ask("changed")}`;
}

function calls(count: number): string {
	return count === 1 ? "1 call" : `${count} calls`;
}
