/** Offers to bring the files along when the user moves in the session's tree, or forks from an earlier message. */

import type { ExtensionAPI, SessionEntry } from "@earendil-works/pi-coding-agent";
import { runInController } from "../controller-commands.ts";
import type { CurrentSession, Session } from "../session.ts";

/** The newest entries of each branch that count. Far fewer turns are kept, and a frame must hold the ids. */
const MAX_ENTRIES = 20_000;

export function offerToFollowBranches(pi: ExtensionAPI, current: CurrentSession): void {
	const branch = (id: string | null): SessionEntry[] =>
		id === null ? [] : current().context.sessionManager.getBranch(id);
	pi.on("session_tree", ({ oldLeafId, newLeafId }) => offer(current(), branch(oldLeafId), branch(newLeafId)));
	pi.on("session_before_fork", async ({ entryId, position }) => {
		const kept = branch(entryId).slice(0, position === "before" ? -1 : undefined);
		await offer(current(), current().context.sessionManager.getBranch(), kept);
	});
}

async function offer(session: Session, from: SessionEntry[], to: SessionEntry[]): Promise<void> {
	if (!session.context.hasUI || !session.supervisor.running || session.turns.isUnderWay) return;
	const only = (own: SessionEntry[], other: SessionEntry[]): string[] =>
		own
			.filter(({ id }, depth) => other[depth]?.id !== id)
			.map(({ id }) => id)
			.slice(-MAX_ENTRIES);
	const branches = JSON.stringify({ left: only(from, to), entered: only(to, from) });
	// An error means that the session or the controller has ended, which is reported elsewhere.
	await runInController(session, "travel", branches).catch(() => {});
}
