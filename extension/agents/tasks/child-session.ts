/**
 * Creates a subagent's session in Pi's own process. It shares Pi's providers and keys, reads nothing from
 * the project, and has only the tools that it is given.
 */

import * as sdk from "@earendil-works/pi-coding-agent";

/** The parts of the parent's prompt that a subagent shares. The parent's guards have passed them. */
export type SharedPrompt = Pick<
	sdk.BuildSystemPromptOptions,
	"contextFiles" | "skills" | "customPrompt" | "appendSystemPrompt"
>;

export interface ChildOptions {
	/** The working directory that its prompt names. */
	cwd: string;
	model: sdk.ExtensionContext["model"];
	thinkingLevel: sdk.ExtensionContext["thinkingLevel"];
	sessionManager: sdk.SessionManager;
	tools: sdk.ToolDefinition[];
	shared: SharedPrompt;
	/** Added to its prompt. */
	sections: string[];
}

export async function createChildSession(
	pi: sdk.ExtensionAPI,
	context: sdk.ExtensionContext,
	{ shared, sections, tools, ...options }: ChildOptions,
): Promise<sdk.AgentSession> {
	// Pi's types call it private. A new runtime would lack other extensions' providers.
	const modelRuntime = (context.modelRegistry as unknown as { runtime?: sdk.ModelRuntime }).runtime;
	if (typeof modelRuntime?.streamSimple !== "function") throw lacks("its model runtime");
	if (typeof pi.appendUsage !== "function") throw lacks("a way to count a subagent's cost");
	const extensions = { extensions: [], errors: [], runtime: sdk.createExtensionRuntime() };
	// Pi's own loader, and its own settings, would read the project's `.pi/` on the host.
	const resourceLoader: sdk.ResourceLoader = {
		getExtensions: () => extensions,
		getSkills: () => ({ skills: shared.skills ?? [], diagnostics: [] }),
		getPrompts: () => ({ prompts: [], diagnostics: [] }),
		getThemes: () => ({ themes: [], diagnostics: [] }),
		getAgentsFiles: () => ({ agentsFiles: shared.contextFiles ?? [] }),
		getSystemPrompt: () => shared.customPrompt,
		getSystemPromptSource: () => undefined,
		getAppendSystemPrompt: () => [shared.appendSystemPrompt ?? "", ...sections].filter(Boolean),
		getAppendSystemPromptSources: () => [],
		extendResources: () => {},
		reload: async () => {},
	};
	const { session } = await sdk.createAgentSession({
		...options,
		modelRuntime,
		resourceLoader,
		settingsManager: sdk.SettingsManager.inMemory({ ...pi.getSettings(), cacheWarming: "off" }),
		customTools: tools,
		// A name with no definition of ours would be Pi's tool for the host.
		tools: tools.map(({ name }) => name),
	});
	const isOurs = (name: string): boolean =>
		tools.includes(session.getToolDefinition(name) as sdk.ToolDefinition);
	const hasOnlyOurs = session.getAllTools().every(({ name }) => isOurs(name));
	if (hasOnlyOurs && typeof session.agent.finishTurn === "function") return session;
	session.dispose();
	throw lacks(hasOnlyOurs ? "a hook at the end of a step" : "a way to keep its own tools from a subagent");
}

function lacks(what: string): Error {
	return new Error(
		`Subagents cannot run, because Pi ${sdk.VERSION} does not offer ${what}. Update Pi and pi-sbx. All other tools still work.`,
	);
}
