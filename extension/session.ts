/** Creates and connects the parts that live as long as one of Pi's sessions. */

import type { ExtensionAPI, ExtensionContext, SessionStartEvent } from "@earendil-works/pi-coding-agent";
import { carried } from "./carried.ts";
import { connect } from "./connect.ts";
import { offerBuiltInSandbox } from "./controller-commands.ts";
import { ProjectFiles } from "./guards/reload/project-files.ts";
import { CopyChoice } from "./history/copy-choice.ts";
import { Turns } from "./history/turns.ts";
import { Approvals } from "./host/approval.ts";
import { audit } from "./host/audit.ts";
import { ReadGrants } from "./host/read-grants.ts";
import { readOptions } from "./options.ts";
import type { Choice } from "./routing/state.ts";
import { type Services, sharesWorkspace } from "./services.ts";
import { ChoiceStore, isSessionFileIn } from "./stored.ts";
import { PathOffers } from "./tools/offers.ts";
import { Ui } from "./ui.ts";

export interface Session extends Services {
	approvals: Approvals;
	grants: ReadGrants;
	offers: PathOffers;
	projectFiles: ProjectFiles;
	turns: Turns;
	/** Makes the first selection. `resumed` was in force before a reload. */
	start(resumed?: Choice): void;
	/** Selects again if a move in the session's tree has changed which stored choice is the last. */
	followBranch(): void;
	close(): void;
}

/** Returns the session. It throws before the session has started, so every tool fails until then. */
export type CurrentSession = () => Session;

export function createSession(
	pi: ExtensionAPI,
	context: ExtensionContext,
	reason: SessionStartEvent["reason"],
	onChange: () => void,
): Session {
	const options = readOptions(pi, context.cwd);
	const lifetime = new AbortController();
	const closed = lifetime.signal;
	const ui = new Ui(context, closed);
	const store = new ChoiceStore(pi, context);
	const copy = new CopyChoice(pi, context, options, reason);
	const connection = connect(
		{ context, options, closed, ui },
		{
			tellModel: (content) => pi.sendMessage({ customType: "pi-sbx-news", content, display: false }),
			notify: (level, text) => ui.notify(level, text),
			statusChanged: () => {
				ui.showStatus(router.status, sharesWorkspace(services));
				projectFiles.onStatusChanged();
				offerIfDue();
				onChange();
			},
			storeChoice: (choice) => store.save(choice),
			saveProcessState: (values) => Object.assign(carried, values),
			auditHostMode: (on, source) => {
				if (on && copy.id)
					ui.notify(
						"warning",
						"On the host, tools change the project itself, and not its copy. `/sbx on` goes to the copy.",
					);
				audit(context, { event: "host-mode", on, source });
			},
			isSessionFileIn: (folder) => isSessionFileIn(context, folder),
			copy: () => copy.id,
		},
	);

	const { router } = connection;
	const services: Services = { context, options, closed, ui, copy, ...connection };
	const projectFiles = new ProjectFiles(services);
	const offerIfDue = offerBuiltInSandbox(services);
	const start = (resumed?: Choice): void =>
		router.dispatch({ type: "start", resumed, stored: store.load(), location: store.fileLocation() });
	return {
		...services,
		approvals: new Approvals(pi, services),
		grants: new ReadGrants(pi, services),
		offers: new PathOffers(services),
		projectFiles,
		turns: new Turns(services),
		start,
		followBranch: () => {
			if (store.hasChanged()) start();
		},
		close: () => lifetime.abort(),
	};
}
