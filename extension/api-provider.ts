/** Offers the API of `api.ts` on Pi's event bus. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { TSchema } from "typebox";
import { Value } from "typebox/value";
import { API_EVENT, API_REQUEST_EVENT, type SandboxApi, type SandboxState } from "./api.ts";
import type { Router } from "./router.ts";
import { messageOf, visible } from "./text.ts";
import { isRouted, type ToolName } from "./tools/names.ts";
import { runInSandbox, streamCommand } from "./tools/sandboxed.ts";

/** Returns the function to call when the state may have changed. */
export function offerApi(
	pi: ExtensionAPI,
	schemas: Record<ToolName, TSchema>,
	currentRouter: () => Router | undefined,
): () => void {
	const listeners = new Set<(state: SandboxState) => void>();
	const state = (): SandboxState => {
		const { phase = "waiting", which, sandbox } = currentRouter()?.status ?? {};
		return { phase, name: which, cwd: sandbox?.cwd, folders: structuredClone(sandbox?.folders ?? []) };
	};
	/** Pi checks the model's input. Nobody has checked an extension's. */
	const routerFor = (name: string, input: unknown): Router => {
		const fault = faultOf(schemas, name, input);
		if (fault)
			throw new Error(
				visible(`This call was not run: it is not a valid sandboxed call of "${name}": ${fault}.`),
			);
		const router = currentRouter();
		if (!router)
			throw new Error("This call was not run: pi-sbx has no session yet. Wait for the phase `ready`.");
		return router;
	};
	const api: SandboxApi = Object.freeze<SandboxApi>({
		version: 1,
		state,
		onChange: (listener) => {
			listeners.add(listener);
			return () => void listeners.delete(listener);
		},
		exec: async (command, { signal, timeout, onData = () => {} } = {}) =>
			streamCommand(routerFor("bash", { command, timeout }), command, { signal, timeout, onData }),
		runTool: async (name, input, { signal } = {}) => {
			const router = routerFor(name, input);
			return runInSandbox(name, input, { pi, router, context: router.context, signal });
		},
	});
	const announce = (): void => pi.events.emit(API_EVENT, api);
	pi.events.on(API_REQUEST_EVENT, announce);
	announce();

	/** A listener may be async, and a rejection that nobody handles would end Pi. */
	const tell = async (listener: (state: SandboxState) => void): Promise<void> => {
		try {
			await listener(state());
		} catch (error) {
			currentRouter()?.notify(
				"warning",
				`An extension's pi-sbx listener failed: ${visible(messageOf(error))}`,
			);
		}
	};
	let last = "";
	return () => {
		const now = JSON.stringify(state());
		if (now === last) return;
		last = now;
		for (const listener of [...listeners]) void tell(listener);
	};
}

function faultOf(schemas: Record<ToolName, TSchema>, name: string, input: unknown): string | undefined {
	if (!isRouted(name)) return "that is not one of Pi's seven tools";
	const [error] = Value.Errors(schemas[name], input);
	if (error) return `input${error.instancePath} ${error.message}`;
	const isForHost = (input as Record<string, unknown>).execution_target === "host";
	return isForHost ? "this API runs nothing on the host" : undefined;
}
