/** Routes the user's `!` and `!!` commands. */

import {
	type BashOperations,
	createLocalBashOperations,
	type ExtensionAPI,
} from "@earendil-works/pi-coding-agent";
import type { ExecOptions } from "../api.ts";
import type { Changes } from "../guards/changes.ts";
import { pinFolder } from "../host/no-follow.ts";
import type { Services } from "../services.ts";
import type { CurrentSession } from "../session.ts";
import { Notes } from "./notes.ts";
import { toolSettings, withPrefix } from "./pi-tools.ts";
import { streamCommand } from "./sandboxed.ts";

const BYPASS = "YOLO ";

/** Registers the handler. It always returns operations, since Pi would otherwise run the command on the host. */
export function routeUserBash(pi: ExtensionAPI, current: CurrentSession, changes: Changes): void {
	pi.on("user_bash", ({ command: typed }) => {
		const exec: BashOperations["exec"] = async (prefixed, cwd, options) => {
			const session = current();
			const { router, approvals } = session;
			// Only what the user typed counts, not the prefix that a project's settings can put before it.
			const bypass = typed.startsWith(BYPASS);
			if (!bypass && !router.choice.host) {
				await changes.catchUp();
				return runWithNotes(session, prefixed, options).finally(() => void changes.check());
			}
			const command = bypass ? typed.slice(BYPASS.length) : typed;
			const settings = toolSettings(pi);
			const shown = await approvals.obtain({ tool: "!", input: { command }, settings }, options.signal);
			await session.turns.beforeHostCall();
			const folder = shown === undefined ? undefined : pinFolder(shown);
			return createLocalBashOperations(settings)
				.exec(withPrefix(command, settings), folder?.path ?? cwd, options)
				.finally(() => folder?.close());
		};
		return {
			operations: { exec: async (...call) => current().turns.during(`!${typed}`, () => exec(...call)) },
		};
	});
}

/** Runs a command in the sandbox, and ends its output with the reasons for what was refused. */
async function runWithNotes(
	services: Services,
	command: string,
	options: ExecOptions,
): Promise<{ exitCode: number }> {
	const notes = new Notes();
	const result = await streamCommand(services, command, options, notes);
	const text = notes.take(services.unclaimedNotes);
	if (text) options.onData?.(Buffer.from(`${text}\n`));
	return result;
}
