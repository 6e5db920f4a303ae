// Time at ten times the work.
import { writeFiles } from "../tests/support/index.ts";
import { line, lines, sources, text } from "./support/corpus.ts";
import { job, SMALL_FILES, SMALL_JOBS } from "./support/jobs.ts";
import { against, figure, median, table } from "./support/report.ts";
import { type Rig, withRig } from "./support/rig.ts";
import { timed, turnAbout } from "./support/timing.ts";

type Sized = (rig: Rig, size: number) => () => Promise<number>;

const onTree =
	(tool: string, input: object, expect: RegExp, perFolder?: number): Sized =>
	(rig, size) => {
		const path = `${tool}-${size}`;
		writeFiles(rig.cwd, sources(path, size, perFolder));
		return () => rig.ours(job(tool, { path, ...input }, expect));
	};

const onText =
	(tool: string, input: (path: string, content: string) => object, expect: RegExp): Sized =>
	(rig, size) => {
		const [path, content] = [`text-${size}`, text(size * 1e6)];
		writeFiles(rig.cwd, { [path]: content });
		return () => rig.ours(job(tool, input(path, content), expect));
	};

const editing =
	(editsOf: (before: string, size: number) => object[], make = lines): Sized =>
	(rig, size) => {
		const before = make(size);
		const edit = job("edit", { path: "many.ts", edits: editsOf(before, size) }, /^Successfully/);
		return () => {
			writeFiles(rig.cwd, { "many.ts": before });
			return rig.ours(edit);
		};
	};
const replacingAll = (change: (before: string) => string) => (oldText: string) => [
	{ oldText, newText: change(oldText) },
];
const reversed = (before: string): string => before.split("\n").toReversed().join("\n");
/** Few distinct lines in no order, where a diff finds no anchor. */
const noise = (count: number): string =>
	Array.from({ length: count }, (_, index) => `${(index * index * 31 + (index >> 3)) % 7}\n`).join("");
const everyTenth = (_: string, size: number): object[] =>
	Array.from({ length: size / 10 }, (_, index) => ({ oldText: line(index * 10), newText: "changed\n" }));

const atOnce: Sized = (rig, size) => () =>
	timed(() => Promise.all(Array.from({ length: size }, () => rig.ours(SMALL_JOBS.read))));

const WORK: [name: string, size: number, Sized][] = [
	["grep, files", 2000, onTree("grep", { pattern: "zebra" }, /^No matches/, 20)],
	["find, files", 2000, onTree("find", { pattern: "*.rs" }, /^No files/, 20)],
	["ls, entries", 2000, onTree("ls", {}, /limit reached/)],
	[
		"read the last line, MB",
		5,
		onText("read", (path, content) => ({ path, offset: content.length / line(0).length }), /^const/),
	],
	["write, MB", 2, onText("write", (path, content) => ({ path, content }), /^Successfully/)],
	["bash output, MB", 5, onText("bash", (path) => ({ command: `cat ${path}` }), /Full output/)],
	["reads at once", 25, atOnce],
	["edit every line, lines", 5000, editing(replacingAll((before) => before.replaceAll("const", "let")))],
	["edit that reverses the file, lines", 5000, editing(replacingAll(reversed))],
	["the same on seven distinct lines", 5000, editing(replacingAll(reversed), noise)],
	["an edit for every tenth line, lines", 2000, editing(everyTenth)],
	["the same, past the exact diff's budget", 20_000, editing(everyTenth)],
];

await withRig({ files: SMALL_FILES }, async (rig) => {
	const row = table("Ten times the work", ["Work", "Size", "ms", "ms at 10×", "Growth", "Goal"]);
	for (const [name, size, prepare] of WORK) {
		const [small, large] = (await turnAbout(11, prepare(rig, size), prepare(rig, size * 10))).map(median);
		row(
			name,
			size.toLocaleString("en"),
			figure(small),
			figure(large),
			figure(large / small),
			against(large / small, 10),
		);
	}
});
