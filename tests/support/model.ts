// A Pi extension with a model that needs no key: the user's prompt is its script.
// A prompt such as [[{"name":"ls","arguments":{}}]] is a list of steps, each a list of calls made at once.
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
	return /^\[[[\]]/.test(text) ? JSON.parse(text) : undefined;
}

export default function (pi) {
	const faux = fauxProvider({
		provider: "scripted",
		models: [{ id: "model", input: ["text", "image"], contextWindow: 1e9 }],
		tokenSize: { min: 1e7, max: 1e7 },
	});

	function respond({ messages }) {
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
		const blocks = calls.map((call) => fauxToolCall(call.name, call.arguments, { id: call.id }));
		return fauxAssistantMessage(blocks, { stopReason: "toolUse" });
	}

	faux.setResponses([respond]);
	pi.registerProvider(faux.provider);
	// Pi's own /reload exists only in its terminal interface.
	pi.registerCommand("reload-for-test", { handler: (_arguments, context) => context.reload() });
}
