/** Gives the selection to a controller, follows its status, and replaces a controller that dies. */

import type { Selection, SharedFolder } from "../generated.ts";
import type { Message } from "../link/controller.ts";
import { refuseStaleCalls } from "./calls.ts";
import { MAX_NAME_LENGTH } from "./names.ts";
import type { Choice, Restore, Status, Suspension, Transition } from "./state.ts";

/** How many controllers in a row may die early, with no call answered, and still be replaced. */
const MAX_RESTARTS = 5;
/** A controller that ran for less than this died early. */
const EARLY_EXIT_MS = 60_000;
const NEXT_STEPS = "Then `/sbx on` tries again, and `/sbx off` runs tools on the host.";

/** Puts a choice into force. No later call goes where earlier ones went. */
export function select(transition: Transition, choice: Choice): void {
	const { state } = transition;
	const { host, which } = choice;
	if (!host && which !== undefined && which.length > MAX_NAME_LENGTH) {
		suspend(transition, { reason: "nameTooLong" });
		fail(transition, `The sandbox's name is over ${MAX_NAME_LENGTH} characters long, so it was dropped.`);
		return;
	}
	state.choice = choice;
	state.suspension = undefined;
	state.restarts = 0;
	if (host) startGeneration(transition, { mode: "host" }, { phase: "host" });
	else startGeneration(transition, { mode: "sandbox", which }, { phase: "waiting", which });
}

/** Ends the current selection and makes none. The controller's `host` mode only means that it has no sandbox. */
export function suspend(transition: Transition, suspension: Suspension): void {
	transition.state.choice = { host: false };
	transition.state.suspension = suspension;
	startGeneration(transition, { mode: "host" }, { phase: "waiting" });
}

/** Selects nothing until the controller has checked a stored choice. */
export function beginRestore(transition: Transition, restore: Restore): void {
	suspend(transition, restore);
	const { generation } = transition.state;
	const { which } = restore.stored;
	transition.effects.push(
		which === undefined
			? { type: "checkSessionFile", generation }
			: { type: "checkStoredName", generation, which },
	);
}

/** Connects the current choice again. A restore is left to finish, or begun again if it has failed. */
export function reselect(transition: Transition): void {
	const { choice, failure, suspension } = transition.state;
	if (suspension?.reason !== "restoring") select(transition, choice);
	else if (failure !== undefined) beginRestore(transition, suspension);
}

export function onStatus(transition: Transition, message: Message<"status">): void {
	const { state, effects } = transition;
	const { phase, name, capabilities, sandbox } = message;
	if (phase === "host") return;
	if (name && sandbox) {
		state.recovery = { mode: "recover", which: name.which, worker: sandbox.worker };
		const isNew = ({ host, writable }: SharedFolder): boolean =>
			!state.folders.some((known) => known.host === host && known.writable === writable);
		state.folders = [...state.folders, ...sandbox.folders.filter(isNew)];
	} else if (phase === "failed") state.recovery = undefined;
	if (state.required !== undefined && !state.requiredSpellings && name?.spellings.includes(state.required)) {
		state.requiredSpellings = name.spellings;
		effects.push({ type: "saveProcessState", values: { requiredSpellings: name.spellings } });
	}
	setStatus(transition, {
		phase,
		which: name?.which,
		capabilities: capabilities ?? undefined,
		sandbox: sandbox ?? undefined,
	});
}

export function onBuildProgress(transition: Transition, progress: string): void {
	const { state } = transition;
	if (state.choice.host) return;
	// The menu or the doctor has started a new build, so the earlier failure no longer applies.
	if (state.failure !== undefined) reselect(transition);
	state.status = { ...state.status, progress };
}

export function onControllerStarted(transition: Transition, now: number): void {
	const { state } = transition;
	state.controllerStartedAt = now;
	// A command such as `/sbx policy` starts a controller too, so the earlier failure no longer applies.
	const canRetry = !state.suspension || state.suspension.reason === "restoring";
	if (state.failure !== undefined && canRetry) reselect(transition);
	else if (state.unsentSelection) send(transition, state.unsentSelection);
}

/** Replaces the controller only if it had a ready sandbox, and only so often. A broken one would loop. */
export function onControllerExited(transition: Transition, cause: string, now: number): void {
	const { state, effects } = transition;
	const { recovery, controllerStartedAt = now } = state;
	state.recovery = state.controllerStartedAt = undefined;
	if (state.choice.host) return;
	state.restarts = now - controllerStartedAt < EARLY_EXIT_MS ? state.restarts + 1 : 0;
	if (!recovery || state.restarts > MAX_RESTARTS) {
		fail(transition, `${cause}\nIf it keeps stopping, reinstall pi-sbx.`);
		return;
	}
	const text = `${cause}\nReconnecting. Interrupted calls are not run again. Forwarded ports and approvals for this session have ended. Files that can run code on your computer, such as git's hooks, may have changed unreported since the last turn.`;
	effects.push({ type: "notify", level: "info", text });
	const { capabilities } = state.status;
	startGeneration(transition, recovery, { phase: "reconnecting", which: recovery.which, capabilities });
}

/** Makes every call fail with `cause`. The choice stays, so a failure never leads to the host. */
export function fail(transition: Transition, cause: string): void {
	const { state, effects } = transition;
	state.failure = `${cause}\n${NEXT_STEPS}`;
	state.unsentSelection = undefined;
	effects.push({ type: "notify", level: "warning", text: `Tools are unavailable. ${state.failure}` });
	const { which, capabilities } = state.status;
	setStatus(transition, { phase: "failed", which, capabilities });
}

function startGeneration(transition: Transition, selection: Selection, status: Status): void {
	const { state, effects } = transition;
	refuseStaleCalls(transition);
	state.generation += 1;
	state.failure = state.recovery = state.unsentSelection = undefined;
	if (state.controllerStartedAt !== undefined) send(transition, selection);
	else if (selection.mode !== "host") {
		state.unsentSelection = selection;
		effects.push({ type: "startController", generation: state.generation });
	}
	setStatus(transition, status);
}

function send({ state, effects }: Transition, selection: Selection): void {
	state.unsentSelection = undefined;
	effects.push({ type: "select", generation: state.generation, selection });
}

function setStatus({ state }: Transition, status: Status): void {
	state.status = status;
	state.isAbsent = false;
}
