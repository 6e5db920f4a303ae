// A Pi extension that times each tool call, and reports the times in a notice when the turn is over.
// It loads before pi-sbx, so that pi-sbx's guards are part of the time.
export default function (pi) {
	const started = new Map<string, number>();
	const times: number[] = [];
	pi.on("tool_call", ({ toolCallId }) => void started.set(toolCallId, performance.now()));
	pi.on("tool_result", ({ toolCallId }) => void times.push(performance.now() - started.get(toolCallId)));
	pi.on("agent_end", (_event, { ui }) => ui.notify(`stopwatch ${JSON.stringify(times.splice(0))}`));
}
