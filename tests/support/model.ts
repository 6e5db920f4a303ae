// A Pi extension with a model that needs no key: the user's prompt is its script.
// A prompt such as [[{"name":"ls","arguments":{}}]] is a list of steps, each a list of calls made at once.
// A step that is a string is an answer: "$results" repeats the tools' results, and "$setup" what the model was given.
// "$length" is one that the provider cuts off, and "$error" a request that fails.
import { writeFileSync } from "node:fs";
import {
	fauxAssistantMessage,
	fauxProvider,
	fauxToolCall,
	getCurrentSystemPrompt,
	getCurrentTools,
} from "@earendil-works/pi-ai";

function scriptOf(message) {
	if (message.role !== "user") return undefined;
	const text = typeof message.content === "string" ? message.content : (message.content[0]?.text ?? "");
	// Other extensions put a word before a subagent's prompt.
	const script = /^\[[[\]"]/.test(text) ? text : /^Task: (\[[["].*)$/m.exec(text)?.[1];
	return script && JSON.parse(script);
}

function answer(step, since, setup) {
	if (step === "$setup") return JSON.stringify(setup);
	if (step !== "$results") return step;
	const results = since.filter(({ role }) => role === "toolResult" || role === "user");
	return results.map(({ content }) => content[0]?.text ?? content).join("\n--\n");
}

export default function (pi) {
	const faux = fauxProvider({
		provider: "scripted",
		models: [
			{ id: "model", input: ["text", "image"], contextWindow: 1e9 },
			{ id: "thinker", reasoning: true, contextWindow: 1e9 },
		],
		tokenSize: { min: 1e7, max: 1e7 },
	});

	function respond({ messages }, options, _state, model) {
		faux.appendResponses([respond]);
		if (process.env.SCRIPTED_MODEL_RECORD) {
			const seen = {
				systemPrompt: getCurrentSystemPrompt(messages),
				tools: getCurrentTools(messages),
				messages,
			};
			writeFileSync(process.env.SCRIPTED_MODEL_RECORD, JSON.stringify(seen));
		}
		const start = messages.findLastIndex(scriptOf);
		const stepsTaken = messages.slice(start + 1).filter(({ role }) => role === "assistant").length;
		const calls = start < 0 ? undefined : scriptOf(messages[start])[stepsTaken];
		if (!calls) return fauxAssistantMessage("done");
		if (calls === "$length") return fauxAssistantMessage("the start", { stopReason: "length" });
		if (calls === "$error")
			return fauxAssistantMessage("", { stopReason: "error", errorMessage: "The key is wrong." });
		if (typeof calls === "string") {
			const [prompt, tools] = [
				getCurrentSystemPrompt(messages),
				getCurrentTools(messages).map(({ name }) => name),
			];
			const prompts = messages.filter(({ role }) => role === "user").length;
			const setup = { prompt, tools, prompts, model: model.id, thinking: options?.reasoning };
			return fauxAssistantMessage(answer(calls, messages.slice(start + 1), setup));
		}
		const blocks = calls.map((call) => fauxToolCall(call.name, call.arguments, { id: call.id }));
		return fauxAssistantMessage(blocks, { stopReason: "toolUse" });
	}

	// Subagents ask at the same time, and each request takes its response before it adds the next.
	faux.setResponses(Array(100).fill(respond));
	pi.registerProvider(faux.provider);
	// Pi's own /reload exists only in its terminal interface.
	pi.registerCommand("reload-for-test", { handler: (_arguments, context) => context.reload() });
}
