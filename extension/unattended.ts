/** How a Pi with no user ends: its summary on stderr, and its exit status. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { CurrentSession, Session } from "./session.ts";
import { visible } from "./text.ts";

/** As for `pi-sbx run`. */
const NO_SANDBOX = 125;

/** Makes Pi exit with a failure where it would have succeeded. Pi sets its own status last. */
export function failAtExit(): void {
	process.once("exit", (code) => {
		if (code === 0) process.exitCode = NO_SANDBOX;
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

/** There is none for a session in which nothing ran. */
async function summary({ approvals, router, supervisor }: Session): Promise<string | undefined> {
	const query = { type: "command", name: "summary", argument: "" } as const;
	const network = (await supervisor.running?.ask<"outcome">(query).catch(() => undefined))?.text ?? "";
	const { sentCalls } = supervisor;
	const { ran, refused } = approvals.counts;
	const parts = [
		sentCalls > 0 ? `${calls(sentCalls)} in ${visible(router.status.which ?? "the sandbox")}` : "",
		ran > 0 ? `${calls(ran)} on the host` : "",
		refused > 0 ? `${calls(refused)} refused on the host` : "",
	].filter(Boolean);
	if (parts.length === 0) return undefined;
	const hasRecords = network !== "" || ran + refused > 0;
	return `Summary: ${parts.join(", ")}.${network}${hasRecords ? " `pi-sbx log` has the record." : ""}`;
}

function calls(count: number): string {
	return count === 1 ? "1 call" : `${count} calls`;
}
