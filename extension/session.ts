/** The parts that live as long as one of Pi's sessions. */

import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";
import { ProjectFiles } from "./guards/reload/project-files.ts";
import { Approvals } from "./host/approval.ts";
import { ReadGrants } from "./host/read-grants.ts";
import { readOptions } from "./options.ts";
import { Router } from "./router.ts";
import { Selector } from "./selection.ts";

export interface Session {
	router: Router;
	selector: Selector;
	approvals: Approvals;
	grants: ReadGrants;
	projectFiles: ProjectFiles;
}

/** Throws before the session has started, which keeps every tool closed. */
export type CurrentSession = () => Session;

export function createSession(pi: ExtensionAPI, context: ExtensionContext, onChange: () => void): Session {
	const router = new Router(context, readOptions(pi), () => {
		projectFiles.followStatus();
		onChange();
	});
	const projectFiles = new ProjectFiles(router);
	return {
		router,
		selector: new Selector(pi, router),
		approvals: new Approvals(pi, router),
		grants: new ReadGrants(pi, router),
		projectFiles,
	};
}
