/** The user's `!` and `!!`. */

import {
	type BashOperations,
	createLocalBashOperations,
	type ExtensionAPI,
} from "@earendil-works/pi-coding-agent";
import type { CurrentSession } from "../session.ts";
import { toolSettings, withPrefix } from "./pi-tools.ts";
import { streamCommand } from "./sandboxed.ts";

const BYPASS = "YOLO ";

/** It always answers: to answer nothing would run the command on the host. */
export function routeUserBash(pi: ExtensionAPI, current: CurrentSession, afterCommand: () => void): void {
	pi.on("user_bash", ({ command: typed }) => {
		const exec: BashOperations["exec"] = async (prefixed, cwd, options) => {
			const { router, approvals } = current();
			// Only what the user typed counts, not the prefix that a project's settings can put before it.
			const bypass = typed.startsWith(BYPASS);
			if (!bypass && !router.choice.host)
				return streamCommand(router, prefixed, options).finally(afterCommand);
			const command = bypass ? typed.slice(BYPASS.length) : typed;
			const settings = toolSettings(pi);
			await approvals.obtain({ tool: "!", input: { command }, settings }, options.signal);
			return createLocalBashOperations(settings).exec(withPrefix(command, settings), cwd, options);
		};
		return { operations: { exec } };
	});
}
