/** Decides whether each call is sent, waits or is refused. A call gets exactly one of send and refuse. */

import { CALL_WAIT_MS } from "../generated.ts";
import { Failure } from "../link/failure.ts";
import type { State, Transition } from "./state.ts";

export function addCall({ state }: Transition, id: number, now: number): void {
	state.waitingCalls = [...state.waitingCalls, { id, deadline: now + CALL_WAIT_MS }];
}

export function removeCall({ state }: Transition, id: number): void {
	state.waitingCalls = state.waitingCalls.filter((call) => call.id !== id);
}

/** Refuses the waiting calls. They were made for a selection that has ended. */
export function refuseStaleCalls(transition: Transition): void {
	refuseAll(
		transition,
		"the user changed the sandbox before it could start. Make it again if it still applies.",
	);
}

/** Sends or refuses every call that need not wait any longer. */
export function settleCalls(transition: Transition, now: number): void {
	const { state, effects } = transition;
	if (state.choice.host) refuseAll(transition, "sandboxing is off. `/sbx on` turns it on.");
	else if (state.failure !== undefined) refuseAll(transition, noSandbox(state.failure));
	else {
		const reason = reasonToWait(state);
		const isSettled = ({ deadline }: { deadline: number }): boolean =>
			reason === undefined || now >= deadline;
		for (const { id } of state.waitingCalls.filter(isSettled)) {
			if (reason === undefined) effects.push({ type: "sendCall", id, generation: state.generation });
			else refuse(transition, id, noSandbox(`pi-sbx is still starting (${reason}). Try again shortly.`));
		}
		state.waitingCalls = state.waitingCalls.filter((call) => !isSettled(call));
	}
}

/** Returns when the next `tick` is due. */
export function nextDeadline(state: State): number | undefined {
	return state.waitingCalls[0]?.deadline;
}

function reasonToWait({ areCallsHeld, controllerStartedAt, status, suspension }: State): string | undefined {
	if (areCallsHeld) return status.progress ?? "it is reading .pi/";
	if (controllerStartedAt === undefined) return status.progress ?? "no controller yet";
	return suspension && "it is checking which sandbox to use";
}

function noSandbox(cause: string): string {
	return `there is no usable sandbox. ${cause}`;
}

function refuseAll(transition: Transition, reason: string): void {
	for (const { id } of transition.state.waitingCalls) refuse(transition, id, reason);
	transition.state.waitingCalls = [];
}

function refuse({ effects }: Transition, id: number, reason: string): void {
	effects.push({ type: "refuseCall", id, failure: Failure.notRun(reason) });
}
