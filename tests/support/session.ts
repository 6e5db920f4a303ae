// A real Pi session in this process, whose tools can be called directly, beside Pi's own.
// It lends the world's variables to the whole process, so only one can be open at a time.
import { join } from "node:path";
import { validateToolArguments } from "@earendil-works/pi-ai";
import * as sdk from "@earendil-works/pi-coding-agent";
import { type ToolResult, toolResult } from "./calls.ts";
import { root } from "./host.ts";
import { matches, until } from "./wait.ts";
import type { World } from "./world.ts";

export interface SessionOptions {
	cwd?: string;
	env?: NodeJS.ProcessEnv;
	/** Such as `{ sbx: "local" }`. */
	flags?: Record<string, string | boolean>;
	/** Default: pi-sbx. */
	extensions?: string[];
}

export interface CallOptions {
	signal?: AbortSignal;
	onUpdate?: (partial: ToolResult) => void;
}

/** Calls a tool as Pi's agent loop does: arguments prepared and validated, and a throw made a result. */
export type Caller = (name: string, args: object, options?: CallOptions) => Promise<ToolResult>;

let isOpen = false;

export async function openSession(world: World, options: SessionOptions = {}) {
	if (isOpen) throw new Error("Another in-process session is still open.");
	isOpen = true;
	const savedEnv = { ...process.env };
	replaceEnv({ ...world.env, ...options.env });
	let session: sdk.AgentSession | undefined;
	let closed = false;
	const close = async () => {
		if (closed) return;
		closed = true;
		await session?.extensionRunner.emit({ type: "session_shutdown", reason: "quit" });
		session?.dispose();
		replaceEnv(savedEnv);
		isOpen = false;
	};
	world.onClose(close);

	const { cwd = world.workspace, extensions = [root] } = options;
	const { agentDir } = world;
	const additionalExtensionPaths = [join(import.meta.dirname, "model.ts"), ...extensions];
	const resourceLoader = new sdk.DefaultResourceLoader({ cwd, agentDir, additionalExtensionPaths });
	await resourceLoader.reload();
	const sessionManager = sdk.SessionManager.inMemory(cwd);
	const created = await sdk.createAgentSession({ cwd, agentDir, resourceLoader, sessionManager });
	session = created.session;
	const [loadError] = created.extensionsResult.errors;
	if (loadError) throw new Error(`${loadError.path}: ${loadError.error}`);
	await session.setModel(session.modelRuntime.getModel("scripted", "model"));
	const runner = session.extensionRunner;
	for (const [name, value] of Object.entries(options.flags ?? {})) runner.setFlagValue(name, value);

	const footers: (string | undefined)[] = [];
	const notices: { message: string; level: string }[] = [];
	const uiContext = {
		...runner.getUIContext(),
		setStatus: (key: string, text?: string) => void (key === "pi-sbx" && footers.push(text)),
		notify: (message: string, level = "info") => void notices.push({ message, level }),
	};
	await session.bindExtensions({ uiContext, onError: ({ error }) => uiContext.notify(error, "error") });

	let lastId = 0;
	const caller =
		(find: (name: string) => sdk.ToolDefinition | undefined): Caller =>
		async (name, args, { signal, onUpdate } = {}) => {
			const tool = find(name);
			if (!tool) throw new Error(`There is no tool ${name}.`);
			const id = `direct-${++lastId}`;
			try {
				const prepared = tool.prepareArguments?.(structuredClone(args)) ?? args;
				const valid = validateToolArguments(tool, { type: "toolCall", id, name, arguments: prepared });
				const update = onUpdate && ((partial) => onUpdate(toolResult(partial, false)));
				const result = await tool.execute(id, valid, signal, update, runner.createToolContext(id, signal));
				return toolResult(result, result.isError === true);
			} catch (error) {
				return toolResult({ content: [{ type: "text", text: error.message }], details: {} }, true);
			}
		};
	const untilFooter = (wanted: string | RegExp) =>
		until(
			() => matches(footers.at(-1), wanted),
			() => `the footer ${wanted}: ${JSON.stringify({ footers, notices })}`,
		);

	return {
		/** Pi's `AgentSession`. */
		session,
		footers,
		notices,
		untilFooter,
		ready: (name = "box") => untilFooter(`sbx: ${name}`),
		/** The session's tools, which are pi-sbx's. */
		call: caller((name) => created.session.getToolDefinition(name)),
		/** Pi's own tools, on the host, in the same folder. */
		callOwn: caller(ownTools(cwd)),
		close,
	};
}

export function ownTools(cwd: string) {
	const tools = [
		sdk.createBashToolDefinition(cwd),
		sdk.createEditToolDefinition(cwd),
		sdk.createFindToolDefinition(cwd),
		sdk.createGrepToolDefinition(cwd),
		sdk.createLsToolDefinition(cwd),
		sdk.createReadToolDefinition(cwd),
		sdk.createWriteToolDefinition(cwd),
	];
	return (name: string) => tools.find((tool) => tool.name === name);
}

function replaceEnv(env: NodeJS.ProcessEnv): void {
	for (const name of Object.keys(process.env)) delete process.env[name];
	for (const [name, value] of Object.entries(env)) if (value !== undefined) process.env[name] = value;
}
