/**
 * Routing as a pure reducer: a state, an event and the time in; the next state and its effects out.
 *
 * It holds what must be synchronous with Pi or work with no controller: the choice, host mode, and the
 * generation that ties a call to a selection. The connection's own states are the controller's.
 * It must not know Pi, a timer, a file or any kind of sandbox.
 */

import { addCall, removeCall, settleCalls } from "./calls.ts";
import {
	fail,
	onBuildProgress,
	onControllerExited,
	onControllerStarted,
	onStatus,
	reselect,
} from "./connection.ts";
import {
	finishRestore,
	onChoose,
	onNameCheckEnded,
	onNameCheckStarted,
	onRequire,
	onStart,
	onStoredNameChecked,
} from "./selection.ts";
import type { Event, State, Transition } from "./state.ts";

/** `now` is in milliseconds, on any clock that does not go back. */
export function reduce(state: State, event: Event, now: number): Transition {
	const transition: Transition = { state: { ...state }, effects: [] };
	const isStale = "generation" in event && event.generation !== state.generation;
	// A closed session still takes calls, so that it can refuse them.
	if (isStale || (state.isClosed && event.type !== "call")) return transition;
	handle(transition, event, now);
	if (transition.state.status !== state.status) transition.effects.push({ type: "statusChanged" });
	settleCalls(transition, now);
	return transition;
}

function handle(transition: Transition, event: Event, now: number): void {
	const { state } = transition;
	switch (event.type) {
		case "start":
			onStart(transition, event);
			break;
		case "choose":
			onChoose(transition, event.choice, event.spellings);
			break;
		case "require":
			onRequire(transition, event.which);
			break;
		case "reselect":
			reselect(transition);
			break;
		case "nameCheckStarted":
			onNameCheckStarted(transition);
			break;
		case "nameCheckEnded":
			onNameCheckEnded(transition);
			break;
		case "storedNameChecked":
			onStoredNameChecked(transition, event.isRestorable);
			break;
		case "sessionFileChecked":
			finishRestore(transition, event.isTrusted);
			break;
		case "buildProgress":
			onBuildProgress(transition, event.progress);
			break;
		case "controllerStarted":
			onControllerStarted(transition, now);
			break;
		case "controllerStartFailed":
			// A controller that exits during a check is reported twice.
			if (state.failure === undefined) fail(transition, event.cause);
			break;
		case "controllerExited":
			onControllerExited(transition, event.cause, now);
			break;
		case "status":
			onStatus(transition, event);
			break;
		case "uploaded":
			state.status = { ...state.status, uploadedPercent: event.percent };
			break;
		case "absent":
			state.isAbsent = true;
			break;
		case "call":
			addCall(transition, event.id, now);
			break;
		case "callAborted":
			removeCall(transition, event.id);
			break;
		case "callAnswered":
			state.restarts = 0;
			break;
		case "holdCalls":
		case "releaseCalls":
			state.areCallsHeld = event.type === "holdCalls";
			break;
		case "close":
			state.isClosed = true;
			state.choice = { ...state.choice, host: false };
			state.failure = "The session has ended.";
			break;
		default:
			// A tick only lets the waiting calls expire.
			event.type satisfies "tick";
	}
}
