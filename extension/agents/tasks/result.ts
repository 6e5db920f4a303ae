/** A task's result as the model reads it, in OpenCode's form. */

import { type AgentSession, truncateHead } from "@earendil-works/pi-coding-agent";
import { visibleText } from "../../text.ts";
import { type EndState, isLive, type TaskRecord } from "./record.ts";

/** For the answer, and again for a diff. It is Pi's limit for a tool's output. */
const MAX_BYTES = 50 * 1024;
/** What could close the result, or pass for another task's. */
const OWN_TAG = /<(?=\s*\/?\s*(task|summary))/gi;

export interface Ending {
	state: EndState;
	text: string;
}

export type Answer = Extract<AgentSession["messages"][number], { role: "assistant" }>;

/** What a subagent's last message amounts to. Its text is not safe yet. */
export function endingOf(last: Answer | undefined): Ending {
	if (!last || last.stopReason === "error" || last.stopReason === "aborted")
		return { state: "error", text: last?.errorMessage ?? "The model gave no answer." };
	const text = last.content.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n");
	if (last.stopReason === "toolUse") return { state: "error", text };
	const cut = last.stopReason === "length" ? "\n[pi-sbx: the model reached its limit of output.]" : "";
	return { state: "completed", text: (text || "(no answer)") + cut };
}

/** Makes a subagent's text safe. It may be the sandbox's word. `rest` says where the whole is. */
export function bounded(text: string, rest: string): string {
	const safe = visibleText(text.slice(0, MAX_BYTES + 1)).replace(OWN_TAG, "&lt;");
	const { content, truncated } = truncateHead(safe, { maxBytes: MAX_BYTES, maxLines: MAX_BYTES });
	if (!truncated) return safe;
	const start = content || safe.slice(0, MAX_BYTES / 4).toWellFormed();
	return `${start}\n[pi-sbx: this is the start of ${text.length} characters, which is over the limit of ${MAX_BYTES >> 10} KB. ${rest}]`;
}

export function mayGoOn(id: string): string {
	return `[pi-sbx: it may have made changes. Use task_id ${id} to go on.]`;
}

/** `text` must be safe already. */
export function taskXml(record: TaskRecord, text: string): string {
	const { id, description, isBackground, state } = record;
	const hasFailed = !isLive(record) && state !== "completed";
	const tag = hasFailed ? "task_error" : "task_result";
	return [
		`<task id="${id}" state="${hasFailed ? "error" : state}">`,
		...(isBackground ? [`<summary>${bounded(description, "")}</summary>`] : []),
		`<${tag}>\n${text}\n</${tag}>`,
		"</task>",
	].join("\n");
}
