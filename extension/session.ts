/** Creates and connects the parts that live as long as one of Pi's sessions. */

import { resolve } from "node:path";
import {
	type ExtensionAPI,
	type ExtensionContext,
	getAgentDir,
	type SessionStartEvent,
} from "@earendil-works/pi-coding-agent";
import { carried } from "./carried.ts";
import { offerBuiltInSandbox } from "./controller-commands.ts";
import { Questions } from "./dialogs/questions.ts";
import { ProjectFiles } from "./guards/reload/project-files.ts";
import { CopyChoice } from "./history/copy-choice.ts";
import { Turns } from "./history/turns.ts";
import { Approvals } from "./host/approval.ts";
import { audit } from "./host/audit.ts";
import { ReadGrants } from "./host/read-grants.ts";
import type { ControllerEvents } from "./link/controller.ts";
import { Supervisor } from "./link/supervisor.ts";
import { readOptions } from "./options.ts";
import { Router } from "./routing/router.ts";
import { type Choice, initialState } from "./routing/state.ts";
import { type Services, sharesWorkspace } from "./services.ts";
import { ChoiceStore } from "./stored.ts";
import { Notes } from "./tools/notes.ts";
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
	const options = readOptions(pi);
	const lifetime = new AbortController();
	const closed = lifetime.signal;
	const ui = new Ui(context, closed);
	const store = new ChoiceStore(pi, context);
	const copy = new CopyChoice(pi, context, options.copy, reason);
	const unclaimedNotes = new Notes();

	const onMessage: ControllerEvents["message"] = (message) => {
		if (message.type === "notice") ui.notify(message.level, message.text);
		else if (message.type === "note") {
			// One for a call that takes no notes would explain nothing on another's result.
			if (message.call === null) unclaimedNotes.add(message.text);
		} else if (message.type === "news")
			pi.sendMessage({ customType: "pi-sbx-news", content: message.text, display: false });
		else if (message.type === "question") void questions.ask(message);
		else if (message.type === "withdrawn") questions.withdraw(message.question);
		else if (message.type !== "notAllowed") router.dispatch(message);
	};
	const sessionFile = context.sessionManager.getSessionFile();
	const location = {
		cwd: context.cwd,
		agentDir: getAgentDir(),
		sessionId: context.sessionManager.getSessionId(),
		sessionFile: sessionFile && resolve(sessionFile),
	};
	const supervisor = new Supervisor({ ...options, ...location }, closed, {
		progress: (progress) => router.dispatch({ type: "buildProgress", progress }),
		started: () => router.dispatch({ type: "controllerStarted" }),
		message: onMessage,
		exit: (cause) => {
			questions.withdrawAll();
			router.dispatch({ type: "controllerExited", cause });
		},
	});

	const { required, requiredSpellings, offRevoked } = carried;
	const state = initialState({
		isStrict: options.strict,
		option: options.which,
		required,
		requiredSpellings,
		offRevoked,
	});
	const router: Router = new Router(state, supervisor, closed, {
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
		isSessionFileIn: (folder) => store.isFileIn(folder),
		copy: () => copy.id,
	});

	const services: Services = { context, options, closed, supervisor, router, ui, unclaimedNotes, copy };
	const questions = new Questions(services);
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
