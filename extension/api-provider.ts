/** Offers the API of `api.ts` on Pi's event bus. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { TSchema } from "typebox";
import { Value } from "typebox/value";
import { API_EVENT, API_REQUEST_EVENT, type CommandLine, type SandboxApi, type SandboxState } from "./api.ts";
import { CALL_WAIT_MS } from "./generated.ts";
import { Failure } from "./link/failure.ts";
import type { Services } from "./services.ts";
import type { Session } from "./session.ts";
import { messageOf, visible } from "./text.ts";
import { isRouted, type ToolName } from "./tools/names.ts";
import { runInSandbox, streamCommand } from "./tools/sandboxed.ts";

const TURN_LABEL = "a call of another extension";

/** Publishes the API. Returns the function to call when the state may have changed. */
export function offerApi(
	pi: ExtensionAPI,
	schemas: Record<ToolName, TSchema>,
	session: () => Session | undefined,
): () => void {
	const listeners = new Set<(state: SandboxState) => void>();
	const state = (): SandboxState => {
		const { phase = "waiting", which, sandbox } = session()?.router.status ?? {};
		return { phase, name: which, cwd: sandbox?.cwd, folders: structuredClone(sandbox?.folders ?? []) };
	};
	const requireSession = (): Session => {
		const services = session();
		if (!services) throw Failure.notRun("pi-sbx has no session yet. Wait for the phase `ready`.");
		return services;
	};
	/** Validates a call and returns the session for it. Pi validates the model's input, but not an extension's. */
	const servicesFor = (name: string, input: unknown): Session => {
		const error = validationError(schemas, name, input);
		if (error) throw Failure.notRun(visible(`it is not a valid sandboxed call of "${name}": ${error}.`));
		return requireSession();
	};
	const api: SandboxApi = Object.freeze<SandboxApi>({
		version: 1,
		state,
		onChange: (listener) => {
			listeners.add(listener);
			return () => void listeners.delete(listener);
		},
		exec: async (command, { signal, timeout, onData = () => {} } = {}) => {
			const services = servicesFor("bash", { command, timeout });
			return services.turns.during(TURN_LABEL, () =>
				streamCommand(services, command, { signal, timeout, onData }),
			);
		},
		runTool: async (name, input, { signal } = {}) => {
			const services = servicesFor(name, input);
			return services.turns.during(TURN_LABEL, () =>
				runInSandbox(name, input, { pi, services, context: services.context, signal }),
			);
		},
		prepareProcess: async (program) => prepareProcess(requireSession(), program),
	});
	const announce = (): void => pi.events.emit(API_EVENT, api);
	pi.events.on(API_REQUEST_EVENT, announce);
	announce();

	/** Calls a listener and reports its failure. It may be async, and an unhandled rejection would end Pi. */
	const notifyListener = async (listener: (state: SandboxState) => void): Promise<void> => {
		try {
			await listener(state());
		} catch (error) {
			session()?.ui.notify("warning", `An extension's pi-sbx listener failed: ${visible(messageOf(error))}`);
		}
	};
	let last = "";
	return () => {
		const now = JSON.stringify(state());
		if (now === last) return;
		last = now;
		for (const listener of [...listeners]) void notifyListener(listener);
	};
}

async function prepareProcess(
	{ copy, router, supervisor }: Services,
	program: unknown,
): Promise<CommandLine> {
	const { command, args = [] } = (program ?? {}) as Record<string, unknown>;
	const words: unknown[] = Array.isArray(args) ? [command, ...args] : [undefined];
	if (
		command === "" ||
		!words.every((word): word is string => typeof word === "string" && !word.includes("\0"))
	) {
		throw Failure.notRun("prepareProcess takes { command, args }, which are strings with no NUL.");
	}
	await router.until(() => router.isSettled, CALL_WAIT_MS);
	const { phase, which } = router.status;
	if (phase === "host") throw Failure.notRun("sandboxing is off. `/sbx on` turns it on.");
	if (copy.id)
		throw Failure.notRun("this session works on a private copy, and a process would get the project itself.");
	if (phase !== "ready") throw Failure.notRun("there is no usable sandbox. Wait for the phase `ready`.");
	// The terminal is Pi's, so the process must not ask on it.
	const options = [`--sbx=${which}`, "--no-input", ...supervisor.locationArguments()];
	return { command: await supervisor.executable(), args: ["run", ...options, "--", ...words] };
}

function validationError(
	schemas: Record<ToolName, TSchema>,
	name: string,
	input: unknown,
): string | undefined {
	if (!isRouted(name)) return "that is not one of Pi's seven tools";
	const [error] = Value.Errors(schemas[name], input);
	if (error) return `input${error.instancePath} ${error.message}`;
	const isForHost = (input as Record<string, unknown>).execution_target === "host";
	return isForHost ? "this API runs nothing on the host" : undefined;
}
