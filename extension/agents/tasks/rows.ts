/** Draws tasks: the row of a call, the message with a result, and the live rows above the editor. */

import {
	type ExtensionAPI,
	keyText,
	type MessageRenderer,
	type Theme,
	type ToolDefinition,
} from "@earendil-works/pi-coding-agent";
import { Box, type Component, Container, Text, TruncatedText } from "@earendil-works/pi-tui";
import { abridged, visible, visibleText } from "../../text.ts";
import { RESULT_MESSAGE } from "../stored.ts";
import type { TaskRecord, TaskState } from "./record.ts";

const COLLAPSED_LINES = 3;
const MAX_ACTIVITY_CHARACTERS = 200;
const SHORT_FAILURE_CHARACTERS = 600;
const COLOURS: Record<TaskState, Parameters<Theme["fg"]>[0]> = {
	queued: "muted",
	running: "accent",
	completed: "success",
	error: "error",
	stopped: "warning",
	interrupted: "warning",
};

/** A task at one moment. It is also the `details` of the tool's result. */
export interface Row extends Omit<TaskRecord, "result"> {
	activity?: string;
}

/** A call on one line that is safe to print. */
export function describeCall(tool: string, input: unknown): string {
	const { command, pattern, path, description } = (input ?? {}) as Record<string, unknown>;
	const subject = [command, pattern, path, description].find((each) => typeof each === "string") ?? "";
	return visible(abridged(`${tool} ${subject}`.trim(), MAX_ACTIVITY_CHARACTERS));
}

/** Its count of calls, time and activity. The details may come from a session's file, so all is escaped. */
function progress({ calls, seconds, activity, state }: Row): string {
	// A crash leaves only the record of its start.
	if (state === "interrupted" && seconds === 0) return "not counted";
	const time =
		seconds < 60
			? `${Math.floor(seconds)} s`
			: `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
	return visible([`${calls} ${calls === 1 ? "call" : "calls"}`, time, activity].filter(Boolean).join(" · "));
}

/** Each task on one plain line, indented below the task that started it. */
export function treeLines(rows: Row[]): string[] {
	const lines = (row: Row, indent: string): string[] => [
		`${indent}${visible(`${row.id} ${row.state} · ${row.agent}: ${row.description}`)} · ${progress(row)}`,
		...rows.filter(({ parent }) => parent === row.id).flatMap((child) => lines(child, `${indent}  `)),
	];
	return rows.filter(({ parent }) => !rows.some(({ id }) => id === parent)).flatMap((row) => lines(row, ""));
}

function body(row: Row, xml: string, isExpanded: boolean, theme: Theme): Component {
	const box = new Container();
	const state = theme.fg(COLOURS[row.state] ?? "muted", visible(`${row.state}`));
	box.addChild(
		new TruncatedText(`${state}${theme.fg("muted", ` · ${visible(`${row.id}`)} · ${progress(row)}`)}`, 0, 0),
	);
	if (xml === "") return box;
	const lines = visibleText(innerText(xml)).replaceAll("\t", "    ").split("\n");
	// A failure's advice is at its end.
	if (isExpanded || (row.state !== "completed" && xml.length < SHORT_FAILURE_CHARACTERS))
		box.addChild(new Text(theme.fg("toolOutput", lines.join("\n")), 0, 0));
	else {
		for (const line of lines.slice(0, COLLAPSED_LINES))
			box.addChild(new TruncatedText(theme.fg("toolOutput", line), 0, 0));
		const more = `… ${lines.length - COLLAPSED_LINES} more lines (${keyText("app.tools.expand")} to expand)`;
		if (lines.length > COLLAPSED_LINES) box.addChild(new TruncatedText(theme.fg("muted", more), 0, 0));
	}
	return box;
}

/** A result without its tags. */
function innerText(xml: string): string {
	return /<task_(?:result|error)>\n([\s\S]*)\n<\/task_/.exec(xml)?.[1] ?? xml;
}

function heading(agent: unknown, description: unknown, theme: Theme): Component {
	const [name, what] = [agent, description].map((text) => visible(String(text ?? "").slice(0, 200)));
	return new TruncatedText(
		`${theme.fg("toolTitle", theme.bold("task"))} ${theme.fg("accent", name)} ${what}`,
		0,
		0,
	);
}

export const TASK_RENDERERS: Pick<ToolDefinition, "renderCall" | "renderResult"> = {
	renderCall: (input, theme) => {
		const { subagent_type, description } = (input ?? {}) as Record<string, unknown>;
		return heading(subagent_type, description, theme);
	},
	renderResult: ({ content, details }, { expanded, isPartial }, theme, { isError }) => {
		const row = details as Row | undefined;
		const text = content.flatMap((part) => (part.type === "text" ? part.text : [])).join("\n");
		if (row?.state === undefined)
			return new Text(theme.fg(isError ? "error" : "toolOutput", visibleText(text)), 0, 0);
		if (row.isBackground && !isPartial)
			return new TruncatedText(
				theme.fg("muted", `started in the background · ${visible(`${row.id}`)}`),
				0,
				0,
			);
		return body(row, isPartial ? "" : text, expanded, theme);
	},
};

const renderResultMessage: MessageRenderer<Row> = ({ content, details }, { expanded }, theme) => {
	if (!details) return undefined;
	const box = new Box(1, 1, (text) => theme.bg("customMessageBg", text));
	box.addChild(heading(details.agent, details.description, theme));
	box.addChild(body(details, String(content), expanded, theme));
	return box;
};

/** Call it in the factory. After a reload, Pi draws the earlier calls before the session starts. */
export function drawTasks(pi: ExtensionAPI): void {
	pi.registerMessageRenderer(RESULT_MESSAGE, renderResultMessage);
	pi.registerToolRenderer?.((name, next) => next() ?? (name === "task" ? TASK_RENDERERS : undefined));
}

export function liveRows(lines: string[], theme: Theme): Component {
	const box = new Container();
	for (const line of lines) box.addChild(new TruncatedText(theme.fg("muted", line), 1, 0));
	return box;
}
