/** Offers the API of `api.ts` on Pi's event bus. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { TSchema } from "typebox";
import type { Agents } from "./agents/index.ts";
import type { Registry } from "./agents/registry.ts";
import { API_EVENT, API_REQUEST_EVENT, type CommandLine, type SandboxApi, type SandboxState } from "./api.ts";
import { CALL_WAIT_MS } from "./generated.ts";
import { Failure } from "./link/failure.ts";
import { Listeners } from "./listeners.ts";
import type { Services } from "./services.ts";
import type { Session } from "./session.ts";
import { messageOf, visible } from "./text.ts";
import { requireValid } from "./tools/input.ts";
import { isRouted, type ToolName } from "./tools/names.ts";
import { runInSandbox, streamCommand } from "./tools/sandboxed.ts";

const TURN_LABEL = "a call of another extension";
/** Pi reads a leading sign or a star in a list of tools as more than a name. */
const TOOL_NAME = /^[a-z][\w-]{0,63}$/i;
/** The rules have these names for pi-sbx's own tools. */
const RESERVED_NAMES = ["task", "glob", "list", "patch", "external_directory"];

type Core = "version" | "state" | "onChange" | "exec" | "runTool" | "prepareProcess";

/** Publishes the API. Returns the function to call when the state may have changed. */
export function offerApi(
	pi: ExtensionAPI,
	schemas: Record<ToolName, TSchema>,
	session: () => Session | undefined,
	agents: Agents,
	registry: Registry,
): () => void {
	const listeners = new Listeners<SandboxState>(warnOfListener(session));
	const state = (): SandboxState => {
		const { phase = "waiting", which, sandbox } = session()?.router.status ?? {};
		return { phase, name: which, cwd: sandbox?.cwd, folders: structuredClone(sandbox?.folders ?? []) };
	};
	const requireSession = (): Session => {
		const services = session();
		if (!services) throw Failure.notRun("pi-sbx has no session yet. Wait for the phase `ready`.");
		return services;
	};
	const servicesFor = (name: string, input: unknown): Session => {
		requireValid(schemas, name, input);
		return requireSession();
	};
	const api: SandboxApi = Object.freeze<SandboxApi>({
		version: 1,
		state,
		onChange: (listener) => listeners.add(listener),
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
		...agentMembers(agents, registry),
	});
	const announce = (): void => pi.events.emit(API_EVENT, api);
	pi.events.on(API_REQUEST_EVENT, announce);
	announce();

	let last = "";
	return () => {
		const now = JSON.stringify(state());
		if (now === last) return;
		last = now;
		listeners.emit(state());
	};
}

export function warnOfListener(session: () => Session | undefined): (error: unknown) => void {
	return (error) =>
		session()?.ui.notify("warning", `An extension's pi-sbx listener failed: ${visible(messageOf(error))}`);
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

function agentMembers(agents: Agents, registry: Registry): Omit<SandboxApi, Core> {
	const add = <Value>(map: Map<string, Value>, name: string, value: Value): (() => void) => {
		if (map.has(name)) throw new Error(`"${name}" is registered with pi-sbx already. Choose another name.`);
		map.set(name, value);
		return () => void (map.get(name) === value && map.delete(name));
	};
	return {
		context: () => ({ role: agents.role, agent: agents.role, depth: 0 }),
		onTask: (listener) => registry.taskEvents.add(listener),
		onPermission: (listener) => registry.permissionEvents.add(listener),
		onSubagentCall: (gate) => {
			registry.gates.add(gate);
			return () => void registry.gates.delete(gate);
		},
		registerAgent: (name, definition) =>
			add(registry.agents, String(name), JSON.stringify(definition ?? null)),
		registerSubagentTool: (tool) => {
			const { name, description, parameters, execute } = tool ?? {};
			if (!TOOL_NAME.test(name ?? "") || isRouted(name) || RESERVED_NAMES.includes(name))
				throw new Error(
					`"${name}" cannot name a tool. Use letters, digits, _ and -, and none of pi-sbx's own names.`,
				);
			if (typeof description !== "string" || typeof parameters !== "object" || typeof execute !== "function")
				throw new Error("registerSubagentTool takes { name, description, parameters, execute }.");
			return add(registry.tools, name, tool);
		},
	};
}
