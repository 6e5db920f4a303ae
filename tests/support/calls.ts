// Tool calls and their results, the same over RPC and in process.

/** A tool's name and its arguments. */
export type Call = [name: string, args: object];

export interface ToolResult {
	/** The text parts of `content`, joined. */
	text: string;
	isError: boolean;
	content: { type: string; text?: string; data?: string; mimeType?: string }[];
	details?: Record<string, unknown>;
	structuredContent?: unknown;
}

export function toolResult(result: Omit<ToolResult, "text" | "isError">, isError: boolean): ToolResult {
	const { content, details, structuredContent } = result;
	const text = content.flatMap((part) => part.text ?? []).join("\n");
	return { text, isError, content, details, structuredContent };
}

let lastId = 0;

/** The prompt that makes the scripted model take these steps, and the ids of its calls. */
export function script(steps: Call[][]): { prompt: string; ids: string[] } {
	const calls = steps.map((step) =>
		step.map(([name, args]) => ({ id: `call-${++lastId}`, name, arguments: args })),
	);
	return { prompt: JSON.stringify(calls), ids: calls.flat().map(({ id }) => id) };
}
