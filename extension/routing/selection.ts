/** Decides where tools run, from a launcher, the command line, the session's file and the user's commands. */

import { abridged, visible } from "../text.ts";
import { beginRestore, select, suspend } from "./connection.ts";
import { MAX_NAME_LENGTH, meansHost } from "./names.ts";
import {
	type Choice,
	type Event,
	namesRequired,
	type SessionFileLocation,
	type Source,
	type Transition,
} from "./state.ts";

const STRICT_WARNING =
	"--sbx-strict allows nothing to run on the host, so sandboxing stays on. Start Pi without it to turn it off.";

/** Makes a session's first selection. The branches are in order of precedence. */
export function onStart(transition: Transition, event: Extract<Event, { type: "start" }>): void {
	const { required, option, offRevoked } = transition.state;
	transition.state.uncheckedName = undefined;
	if (event.resumed) apply(transition, event.resumed, "reload");
	else if (required) apply(transition, { host: false, which: required }, "launcher");
	else if (option !== undefined && !meansHost(option))
		apply(transition, { host: false, which: option }, "option");
	else if (option !== undefined && !offRevoked) apply(transition, { host: true }, "option");
	else restore(transition, event.stored ?? { host: false }, event.location, "session");
}

/** Applies and stores the user's own choice, unless `--sbx-strict` or a launcher forbids it. */
export function onChoose(transition: Transition, { host, which }: Choice, spellings: string[] = []): void {
	const { state, effects } = transition;
	const { required } = state;
	const isAllowed = which === undefined || [which, ...spellings].some((name) => namesRequired(state, name));
	if (host && state.isStrict) warn(transition, STRICT_WARNING);
	else if (!host && required && !isAllowed) {
		warn(transition, `Pi's launcher allows only sandbox ${visible(required)}. \`/sbx on\` selects it.`);
	} else {
		if (!host) {
			state.offRevoked = true;
			effects.push({ type: "saveProcessState", values: { offRevoked: true } });
		}
		// The name that `/sbx on` and `/sbx off` keep may be a stored one that still has to be checked.
		const unchecked = (required ?? which) === undefined ? state.uncheckedName : undefined;
		if (unchecked && !host)
			restore(transition, { host, which: unchecked.which }, unchecked.location, "command");
		else apply(transition, { host, which: required ?? which }, "command");
		effects.push({
			type: "storeChoice",
			choice: unchecked ? { host, which: unchecked.which } : state.choice,
		});
	}
}

export function onRequire(transition: Transition, which: string): void {
	transition.state.required = which;
	transition.state.requiredSpellings = undefined;
	apply(transition, { host: false, which }, "launcher");
}

/** Leaves host mode while a typed name waits for a controller. The controller may have to be built first. */
export function onNameCheckStarted(transition: Transition): void {
	const { choice, controllerStartedAt } = transition.state;
	if (choice.host && controllerStartedAt === undefined)
		suspend(transition, { reason: "checkingName", previous: choice });
}

/** Returns to the choice that the check suspended. A `choose` follows at once, unless the name was refused. */
export function onNameCheckEnded(transition: Transition): void {
	const { suspension } = transition.state;
	if (suspension?.reason === "checkingName") select(transition, suspension.previous);
}

/**
 * Restores a stored choice. If a sandbox could have written the session's file, the choice may lead
 * neither to the host nor to a sandbox whose kind is not restorable, such as another machine.
 */
function restore(
	transition: Transition,
	stored: Choice,
	location: SessionFileLocation,
	source: Source,
): void {
	const { state, effects } = transition;
	const { host, which } = stored;
	const isFileTrusted = location === "none" || location === "agentDir";
	// Discovery needs no trust, and `select` refuses a name that is too long.
	const isHarmless = !host && (which === undefined || which.length > MAX_NAME_LENGTH);
	if (isFileTrusted || isHarmless) apply(transition, stored, source);
	else if (which === undefined && location === "workspace") refuseStored(transition, stored, false);
	else {
		effects.push({ type: "cancelPendingSelection" });
		if (state.choice.host) effects.push({ type: "auditHostMode", on: false, source });
		if (which !== undefined) state.uncheckedName = { which, location };
		beginRestore(transition, { reason: "restoring", stored, location });
	}
}

export function onStoredNameChecked(transition: Transition, isRestorable: boolean): void {
	const { state, effects } = transition;
	if (state.suspension?.reason !== "restoring") return;
	const { stored, location } = state.suspension;
	state.suspension = { ...state.suspension, isRestorable };
	if (isRestorable && !stored.host) finishRestore(transition, true);
	else if (location === "workspace") finishRestore(transition, false);
	else effects.push({ type: "checkSessionFile", generation: state.generation });
}

export function finishRestore(transition: Transition, isAccepted: boolean): void {
	const { state } = transition;
	if (state.suspension?.reason !== "restoring") return;
	const { stored, isRestorable = false } = state.suspension;
	// Calls made during the restore were made for its outcome, so they move on to the new generation.
	const { waitingCalls } = state;
	state.waitingCalls = [];
	state.uncheckedName = undefined;
	if (isAccepted) apply(transition, stored, "session");
	else refuseStored(transition, stored, isRestorable);
	state.waitingCalls = waitingCalls;
}

/** Selects the stored sandbox if it is restorable, or else discovery, and says what was not restored. */
function refuseStored(transition: Transition, stored: Choice, isRestorable: boolean): void {
	apply(transition, { host: false, which: isRestorable ? stored.which : undefined }, "session");
	const what = stored.host ? "Host mode" : `Sandbox ${visible(abridged(stored.which ?? "", 200))}`;
	warn(
		transition,
		`${what} was not restored, because a sandbox could have written this session's file. Choose it with \`/sbx\` if you want it.`,
	);
}

/** Selects a choice, as far as `--sbx-strict` allows it, and audits a change of host mode. */
function apply(transition: Transition, choice: Choice, source: Source): void {
	const { state, effects } = transition;
	const wasHost = state.choice.host;
	if (choice.which !== undefined) state.uncheckedName = undefined;
	const host = choice.host && !state.isStrict;
	effects.push({ type: "cancelPendingSelection" });
	select(transition, { host, which: choice.which });
	if (choice.host && state.isStrict) warn(transition, STRICT_WARNING);
	if (host !== wasHost && source !== "reload") effects.push({ type: "auditHostMode", on: host, source });
}

function warn({ effects }: Transition, text: string): void {
	effects.push({ type: "notify", level: "warning", text });
}
