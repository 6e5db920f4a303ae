/** The parts of a session that its tools, guards and dialogs share. */

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { CopyChoice } from "./history/copy-choice.ts";
import { isWithin, realPath } from "./host/files.ts";
import type { Supervisor } from "./link/supervisor.ts";
import type { Options } from "./options.ts";
import type { Router } from "./routing/router.ts";
import type { Notes } from "./tools/notes.ts";
import type { Ui } from "./ui.ts";

export interface Services {
	/** Pi's context. It goes stale when the session ends, so it must not be used after that. */
	context: ExtensionContext;
	options: Options;
	/** Aborted when the session ends. */
	closed: AbortSignal;
	supervisor: Supervisor;
	router: Router;
	ui: Ui;
	/** Notes whose command is unknown or has ended. They are added to the next command that ends. */
	unclaimedNotes: Notes;
	copy: CopyChoice;
}

/** Whether the ready sandbox mounts Pi's working directory. It may mount only other folders. */
export function sharesWorkspace({ context, router }: Services): boolean {
	const cwd = realPath(context.cwd);
	return router.status.sandbox?.folders.some(({ host }) => isWithin(cwd, host)) ?? false;
}
