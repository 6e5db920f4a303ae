/** Routes the user's `!` and `!!` commands. */

import {
	type BashOperations,
	createLocalBashOperations,
	type ExtensionAPI,
} from "@earendil-works/pi-coding-agent";
import type { ExecOptions } from "../api.ts";
import { pinFolder } from "../host/no-follow.ts";
import type { Services } from "../services.ts";
import type { CurrentSession } from "../session.ts";
import { Notes } from "./notes.ts";
import { toolSettings, withPrefix } from "./pi-tools.ts";
import { streamCommand } from "./sandboxed.ts";

const BYPASS = "YOLO ";
/** How much of the output is searched for a refusal, which may come in several chunks. */
const TAIL_BYTES = 8192;

/** Registers the handler. It always returns operations, since Pi would otherwise run the command on the host. */
export function routeUserBash(pi: ExtensionAPI, current: CurrentSession, afterCommand: () => void): void {
	pi.on("user_bash", ({ command: typed }) => {
		const exec: BashOperations["exec"] = async (prefixed, cwd, options) => {
			const session = current();
			const { router, approvals } = session;
			// Only what the user typed counts, not the prefix that a project's settings can put before it.
			const bypass = typed.startsWith(BYPASS);
			if (!bypass && !router.choice.host)
				return runWithNotes(session, prefixed, options).finally(afterCommand);
			const command = bypass ? typed.slice(BYPASS.length) : typed;
			const settings = toolSettings(pi);
			const shown = await approvals.obtain({ tool: "!", input: { command }, settings }, options.signal);
			const folder = shown === undefined ? undefined : pinFolder(shown);
			return createLocalBashOperations(settings)
				.exec(withPrefix(command, settings), folder?.path ?? cwd, options)
				.finally(() => folder?.close());
		};
		return { operations: { exec } };
	});
}

/** Runs a command in the sandbox, and ends its output with the reasons for what was refused. */
async function runWithNotes(
	services: Services,
	command: string,
	options: ExecOptions,
): Promise<{ exitCode: number }> {
	let tail = Buffer.alloc(0);
	const onData = (bytes: Buffer): void => {
		tail = Buffer.concat([tail, bytes.subarray(-TAIL_BYTES)]).subarray(-TAIL_BYTES);
		options.onData?.(bytes);
	};
	const notes = new Notes();
	const result = await streamCommand(services, command, { ...options, onData }, notes);
	notes.addForOutput(tail.toString(), result.exitCode, services.router.status.sandbox?.briefing);
	const text = notes.take(services.unclaimedNotes);
	if (text) options.onData?.(Buffer.from(`${text}\n`));
	return result;
}
