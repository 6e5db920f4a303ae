/** Joins a router to a controller of its own. A session has one such connection, and so has a task on a copy. */

import { resolve } from "node:path";
import { type ExtensionContext, getAgentDir } from "@earendil-works/pi-coding-agent";
import { carried } from "./carried.ts";
import { Questions } from "./dialogs/questions.ts";
import type { ControllerEvents } from "./link/controller.ts";
import { Supervisor } from "./link/supervisor.ts";
import { Router, type RouterHooks } from "./routing/router.ts";
import { initialState } from "./routing/state.ts";
import type { Services } from "./services.ts";
import { Notes } from "./tools/notes.ts";

type Surroundings = Pick<Services, "context" | "options" | "closed" | "ui">;
type Connection = Pick<Services, "supervisor" | "router" | "unclaimedNotes">;

interface Hooks extends RouterHooks {
	/** Adds a message to the model's conversation. */
	tellModel(text: string): void;
}

export function connect(surroundings: Surroundings, hooks: Hooks): Connection {
	const { context, options, closed } = surroundings;
	const unclaimedNotes = new Notes();
	const onMessage: ControllerEvents["message"] = (message) => {
		if (message.type === "notice") hooks.notify(message.level, message.text);
		else if (message.type === "note") {
			// One for a call that takes no notes would explain nothing on another's result.
			if (message.call === null) unclaimedNotes.add(message.text);
		} else if (message.type === "news") hooks.tellModel(message.text);
		else if (message.type === "question") void questions.ask(message);
		else if (message.type === "withdrawn") questions.withdraw(message.question);
		else if (message.type !== "notAllowed") router.dispatch(message);
	};
	const supervisor = new Supervisor({ ...options, ...location(context, options.workspace) }, closed, {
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
	const router: Router = new Router(state, supervisor, closed, hooks);
	const questions = new Questions({ ...surroundings, supervisor });
	return { supervisor, router, unclaimedNotes };
}

function location(
	{ cwd, sessionManager }: ExtensionContext,
	workspace = cwd,
): { cwd: string; agentDir: string; sessionId: string; sessionFile?: string } {
	const file = sessionManager.getSessionFile();
	return {
		cwd: workspace,
		agentDir: getAgentDir(),
		sessionId: sessionManager.getSessionId(),
		sessionFile: file && resolve(file),
	};
}
