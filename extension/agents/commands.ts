/** `/agents` and `/subagents`. */

import type { SessionEntry } from "@earendil-works/pi-coding-agent";
import { select } from "../dialogs/ask.ts";
import { showPages } from "../dialogs/pager.ts";
import { MAX_SUBAGENTS } from "../generated.ts";
import { abridged, visible, visibleText } from "../text.ts";
import { isLimit } from "./stored.ts";
import { isLive, type TaskRecord } from "./tasks/record.ts";
import { describeCall, treeLines } from "./tasks/rows.ts";
import type { Team } from "./team.ts";

const LIMITS = [0, 1, 2, 4, 8, MAX_SUBAGENTS];
/** How much of a tool's result a transcript shows. */
const RESULT_CHARACTERS = 2000;
const CURRENT = " ✓ current";

export async function agentsCommand(team: Team, argument: string): Promise<void> {
	const { roster, session } = team;
	await roster.load();
	if (roster.agents.length === 0 || (roster.role && roster.problem)) throw new Error(roster.problem);
	const [word, number, ...rest] = argument.split(/\s+/);
	if (word === "limit" && (number !== undefined || !roster.agent(word))) {
		const limit = /^\d+$/.test(number ?? "") && rest.length === 0 ? Number(number) : undefined;
		if (!isLimit(limit))
			throw new Error(`Nothing changed. The limit is a whole number from 0 to ${MAX_SUBAGENTS}.`);
		setLimit(team, limit);
	} else if (argument !== "") await chooseRole(team, argument);
	else if (session.context.hasUI) await menu(team);
	else session.ui.notify("info", [...roleRows(team).values(), limitRow(team)].join("\n"));
}

function roleRows({ roster }: Team): Map<string, string> {
	const shown = roster.roles.filter(({ name, isHidden }) => !isHidden || name === roster.roleName);
	return new Map(
		shown.map(({ name, description }) => {
			const what = description && `: ${visible(abridged(description, 200))}`;
			return [name, `${name}${what}${name === roster.roleName ? CURRENT : ""}`];
		}),
	);
}

function limitRow({ roster }: Team): string {
	return `Subagents at once: ${roster.maxSubagents || "none"}`;
}

async function menu(team: Team): Promise<void> {
	const { closed, context, ui } = team.session;
	// The first row must change nothing, because the menu may open while the user is typing.
	const first = context.mode === "tui" ? ["Cancel"] : [];
	const pick = async (title: string, rows: string[]): Promise<number> =>
		((await ui.queueDialog(() => select(context, title, [...first, ...rows], closed))) ?? -1) - first.length;
	const roles = roleRows(team);
	const index = await pick("Which role should the agent have?", [...roles.values(), `${limitRow(team)}…`]);
	if (index < 0) return;
	if (index < roles.size) return chooseRole(team, [...roles.keys()][index]);
	const rows = LIMITS.map(
		(limit) => `${limit || "None"}${limit === team.roster.maxSubagents ? CURRENT : ""}`,
	);
	const limit = LIMITS[await pick("How many subagents may run at once?", rows)];
	if (limit !== undefined) setLimit(team, limit);
}

async function chooseRole({ roster, primary, session }: Team, name: string): Promise<void> {
	const role = roster.roles.find((role) => role.name === name);
	if (!role) throw new Error(`Nothing changed. ${roster.lacksRole(name)}`);
	roster.choose({ role: name });
	await primary.adopt(role);
	session.ui.notify("info", `The role is ${name}.`);
}

function setLimit({ roster, session }: Team, limit: number): void {
	roster.choose({ maxSubagents: limit });
	const text =
		limit === 0
			? "Subagents are off"
			: `Up to ${limit} ${limit === 1 ? "subagent runs" : "subagents run"} at once`;
	session.ui.notify("info", `${text} in this session.`);
}

export async function subagentsCommand(team: Team, argument: string): Promise<void> {
	const { roster, session, tasks } = team;
	const { closed, context, ui } = session;
	const records = [...tasks.records.values()];
	const list = (some: TaskRecord[]): string => treeLines(some.map((record) => tasks.row(record))).join("\n");
	const find = (start: string): TaskRecord => {
		const [found, other] = records.filter(({ id }) => id.startsWith(start));
		if (found && !other) return found;
		const what = `"${visible(abridged(start, 100))}" names ${found ? "several tasks" : "no task"}.`;
		throw new Error(
			`${what} \`/sbx subagents\` lists them. Add an ID to see one, or \`stop ID\` or \`stop all\`.`,
		);
	};
	const [word, which, ...rest] = argument.split(/\s+/);
	if (word === "stop") {
		if (which === undefined || rest.length > 0)
			throw new Error("Nothing was stopped. Use `stop ID` or `stop all`.");
		const live = (which === "all" ? records : [find(which)]).filter(isLive);
		await Promise.all(live.map(({ id }) => tasks.stop(id)));
		ui.notify("info", live.length === 0 ? "There is nothing to stop." : list(live));
	} else if (argument !== "") {
		const record = find(argument);
		const entries = tasks.transcripts.has(record.id) ? tasks.transcripts.open(record.id).getEntries() : [];
		const text = [`# ${list([record])}`, ...entries.flatMap(transcriptLines)].join("\n");
		if (context.mode === "tui") await ui.queueDialog(() => showPages(context, text, closed, "transcript"));
		else ui.notify("info", text);
	} else if (records.length > 0) ui.notify("info", list(records));
	else {
		await roster.load();
		const hint = roster.maxSubagents === 0 ? " Subagents are off: `/sbx agents limit 4` turns them on." : "";
		ui.notify("info", `This session has had no task.${hint}`);
	}
}

/** Each line starts with a mark of ours, so that no text can pass for another speaker's. */
function transcriptLines(entry: SessionEntry): string[] {
	if (entry.type !== "message") return [];
	const { message } = entry;
	const marked = (mark: string, text: string): string[] =>
		visibleText(text.trimEnd())
			.split("\n")
			.map((line) => `${mark} ${line}`);
	if (message.role === "assistant") {
		const parts = message.content.flatMap((part) => {
			if (part.type === "toolCall") return `@ ${describeCall(part.name, part.arguments)}`;
			return part.type === "text" && part.text.trim() ? marked("|", part.text) : [];
		});
		return [...parts, ...(message.errorMessage ? marked("#", message.errorMessage) : [])];
	}
	if (message.role !== "user" && message.role !== "toolResult") return [];
	const { content } = message;
	const text =
		typeof content === "string"
			? content
			: content.map((part) => (part.type === "text" ? part.text : "[image]")).join("\n");
	return message.role === "user" ? marked(">", text) : marked(" ", abridged(text, RESULT_CHARACTERS));
}
