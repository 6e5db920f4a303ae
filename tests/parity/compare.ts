// When a sandboxed result counts as Pi's. All is compared but what Pi itself varies from run to run.
import assert from "node:assert/strict";
import type { Call, ToolResult } from "../support/index.ts";
import type { Outcome } from "./twins.ts";

export function assertSame([name]: Call, ours: Outcome, pi: Outcome): void {
	if (name === "grep" || name === "find") assertSameSearch(ours.result, pi);
	else assert.deepEqual(steady(ours.result), steady(pi.result));
	assert.deepEqual(ours.files, pi.files);
}

/** As a session file would hold it, without a command's duration and its log's random name. */
function steady(result: ToolResult) {
	const replace = (key: string, value: unknown) => {
		if (key === "wall_time_seconds") return typeof value;
		return typeof value === "string" ? value.replace(/\/\S*\/pi-bash-[0-9a-f]{16}\.log/g, "LOG") : value;
	};
	return JSON.parse(JSON.stringify(result, replace));
}

export function parseSearch({ text, details }: ToolResult) {
	const [, body = text, notices = ""] = /^(.*)\n\n\[(.*)\]$/s.exec(text) ?? [];
	return { rows: body.split("\n"), notices, details: JSON.parse(JSON.stringify(details ?? {})) };
}

/** rg and fd give their rows in any order, so a limit or the size cap keeps any of them. */
function assertSameSearch(result: ToolResult, { result: piResult, unlimited }: Outcome): void {
	const [ours, pi] = [parseSearch(result), parseSearch(piResult)];
	if (piResult.isError && !result.isError && /^rg: \.\/.*Permission denied/.test(piResult.text)) {
		// Pi has thrown its matches away. We keep them, and name a path that failed unless the limit cut them.
		if (ours.details.matchLimitReached) {
			assert.match(ours.notices, /^[\d.]+ matches limit reached/);
			return;
		}
		const named = /Could not search (?:\d+ paths, such as )?(.*)$/.exec(ours.notices)?.[1];
		assert.ok(pi.rows.includes(`rg: ${named}`), `${result.text}\nnames none of\n${piResult.text}`);
		return;
	}
	if (/^Failed to run ripgrep: spawn \S+ EACCES$/.test(piResult.text)) {
		// The folder cannot be entered. We name that, or a fault of the pattern.
		assert.match(result.text, /^(rg: |No matches found$)/);
		return;
	}
	assert.equal(result.isError, piResult.isError, `${result.text}\nand Pi's:\n${piResult.text}`);
	assert.equal(result.structuredContent, piResult.structuredContent);
	if (unlimited) assertSameUnderLimit(ours, pi, unlimited);
	else if (pi.details.truncation) assertSameUnderCap(ours, pi);
	else assert.deepEqual({ ...ours, rows: ours.rows.sort() }, { ...pi, rows: pi.rows.sort() });
	if (!unlimited) assert.equal(result.details === undefined, piResult.details === undefined);
}

function assertSameUnderLimit(ours, pi, unlimited: ToolResult): void {
	const summary = ({ notices, details }) => [
		notices.split("refine pattern")[0],
		details.matchLimitReached,
		details.resultLimitReached,
	];
	assert.deepEqual(summary(ours), summary(pi));
	const isCounted = (row: string) =>
		pi.details.resultLimitReached || /^.*?([:-])\d+\1 /s.exec(row)?.[1] === ":";
	if (!ours.details.truncation && !pi.details.truncation) {
		assert.equal(ours.rows.filter(isCounted).length, pi.rows.filter(isCounted).length);
	}
	const all = parseSearch(unlimited);
	if (unlimited.isError || all.details.truncation) return;
	// A match that follows the last one is shown as context.
	const known = new Set(all.rows.flatMap((row) => [row, row.replace(/:(\d+): /, "-$1- ")]));
	assert.deepEqual(
		ours.rows.filter((row) => !known.has(row)),
		[],
	);
}

function assertSameUnderCap(ours, pi): void {
	const { content, outputLines, outputBytes } = ours.details.truncation ?? {};
	const text = ours.rows.join("\n");
	assert.deepEqual([content, outputLines, outputBytes], [text, ours.rows.length, Buffer.byteLength(text)]);
	const truncation = { ...pi.details.truncation, content, outputLines, outputBytes };
	assert.deepEqual([ours.notices, ours.details], [pi.notices, { ...pi.details, truncation }]);
}
