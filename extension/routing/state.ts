/** The routing reducer's vocabulary: its state, the events that it takes and the effects that it asks for. */

import type { Capabilities, Level, Phase, ReadySandbox, Selection, SharedFolder } from "../generated.ts";
import type { Message } from "../link/controller.ts";
import type { Failure } from "../link/failure.ts";

/** Where tools run. With no `which`, discovery chooses. In host mode, `/sbx on` goes back to `which`. */
export interface Choice {
	readonly host: boolean;
	readonly which?: string;
}

export interface Status {
	readonly phase: Phase;
	readonly which?: string;
	/** The selected kind's capabilities, once the controller has reported them. */
	readonly capabilities?: Capabilities;
	readonly sandbox?: ReadySandbox;
	/** The first build's progress. */
	readonly progress?: string;
	/** How much of the worker has reached the sandbox, while it is sent over a slow link. */
	readonly uploadedPercent?: number;
}

/** Who made a selection, in the audit log's words. */
export type Source = "reload" | "launcher" | "option" | "session" | "command";

/** Where the session's file is. It decides whether a sandbox could have written the stored choice. */
export type SessionFileLocation = "none" | "workspace" | "agentDir" | "elsewhere";

/** The part of the state that outlives a session. */
export interface ProcessState {
	/** The only sandbox that a launcher allows. */
	required?: string;
	/** Every text that names the required sandbox, once the controller has reported them. */
	requiredSpellings?: string[];
	/** Whether the user has turned sandboxing on. An `off` from the command line then no longer applies. */
	offRevoked?: boolean;
}

/** A stored choice that is being checked, because a sandbox could have written the session's file. */
export interface Restore {
	readonly reason: "restoring";
	readonly stored: Choice;
	readonly location: SessionFileLocation;
	readonly isRestorable?: boolean;
}

/** Why nothing is selected. Calls reach neither the host nor a sandbox meanwhile. */
export type Suspension =
	| Restore
	| { readonly reason: "checkingName"; readonly previous: Choice }
	| { readonly reason: "nameTooLong" };

export interface State extends ProcessState {
	/** Whether `--sbx-strict` forbids host mode. */
	readonly isStrict: boolean;
	/** The value of `--sbx` or `PI_SBX_SANDBOX`. */
	readonly option?: string;

	choice: Choice;
	suspension?: Suspension;
	/** The session's stored name, until it is checked or replaced. `/sbx off` and `/sbx on` do not drop it. */
	uncheckedName?: { readonly which: string; readonly location: SessionFileLocation };
	/** Each selection raises it. Calls and the controller's reports carry it, which ties them to one selection. */
	generation: number;
	status: Status;
	/** Whether discovery has looked and found no sandbox yet. */
	isAbsent: boolean;
	/** Every host folder that a sandbox of this session has mounted. */
	folders: readonly SharedFolder[];

	/** When the running controller started. Unset while none runs. */
	controllerStartedAt?: number;
	/** The selection to send once a controller has started. */
	unsentSelection?: Selection;
	/** The selection with which a new controller takes over from one that dies. */
	recovery?: Extract<Selection, { mode: "recover" }>;
	restarts: number;
	/** Why there is no controller. Every call fails with it. */
	failure?: string;

	/** Calls that cannot be sent yet, oldest first. All belong to the current selection. */
	waitingCalls: readonly { readonly id: number; readonly deadline: number }[];
	areCallsHeld: boolean;
	isClosed: boolean;
}

export type Event =
	/** A session starts, or moves to another branch. `resumed` was in force before a reload. */
	| { type: "start"; resumed?: Choice; stored?: Choice; location: SessionFileLocation }
	/** The user chooses. `spellings` are the other names of `choice.which`, if they are known. */
	| { type: "choose"; choice: Choice; spellings?: string[] }
	/** A launcher allows only this sandbox from now on. */
	| { type: "require"; which: string }
	/** The current choice is to be connected again. */
	| { type: "reselect" }
	| { type: "nameCheckStarted" }
	| { type: "nameCheckEnded"; generation: number }
	| { type: "storedNameChecked"; generation: number; isRestorable: boolean }
	| { type: "sessionFileChecked"; generation: number; isTrusted: boolean }
	| { type: "buildProgress"; progress: string }
	| { type: "controllerStarted" }
	| { type: "controllerStartFailed"; generation: number; cause: string }
	| { type: "controllerExited"; cause: string }
	| Message<"status" | "uploaded" | "absent">
	| { type: "call"; id: number }
	| { type: "callAborted"; id: number }
	| { type: "callAnswered" }
	| { type: "holdCalls" }
	| { type: "releaseCalls" }
	/** The time that `nextDeadline` gave has come. */
	| { type: "tick" }
	| { type: "close" };

/** No effect runs anything on the host. Only `choice.host` lets a tool do that. */
export type Effect =
	/** Answered by `controllerStarted` or `controllerStartFailed`. */
	| { type: "startController"; generation: number }
	| { type: "select"; generation: number; selection: Selection }
	| { type: "sendCall"; id: number; generation: number }
	| { type: "refuseCall"; id: number; failure: Failure }
	/** Answered by `storedNameChecked` or `controllerStartFailed`. */
	| { type: "checkStoredName"; generation: number; which: string }
	/** Answered by `sessionFileChecked`. A file that cannot be checked is not trusted. */
	| { type: "checkSessionFile"; generation: number }
	/** A menu or a name check that is under way must select nothing. */
	| { type: "cancelPendingSelection" }
	| { type: "storeChoice"; choice: Choice }
	| { type: "saveProcessState"; values: ProcessState }
	| { type: "auditHostMode"; on: boolean; source: Source }
	| { type: "notify"; level: Level; text: string }
	| { type: "statusChanged" };

/** One event's work. `state` is a shallow copy: handlers replace its fields, and never change what they hold. */
export interface Transition {
	readonly state: State;
	readonly effects: Effect[];
}

export function initialState(given: ProcessState & Pick<State, "isStrict" | "option">): State {
	return {
		...given,
		choice: { host: false },
		generation: 0,
		status: { phase: "waiting" },
		isAbsent: false,
		folders: [],
		restarts: 0,
		waitingCalls: [],
		areCallsHeld: false,
		isClosed: false,
	};
}

/** Whether the selected sandbox may hide files in its mounts. Until that is known, it may. */
export function mayHideFiles({ status }: State): boolean {
	return status.capabilities?.enforcesPolicy ?? true;
}

/** Whether `which` is known to name the sandbox that a launcher requires. */
export function namesRequired({ required, requiredSpellings = [] }: ProcessState, which: string): boolean {
	return which === required || requiredSpellings.includes(which);
}
