// One small job for each tool.
import { line, lines, sources, text } from "./corpus.ts";
import type { Job } from "./rig.ts";

const content = text(10_000);
export const SMALL_FILES = { "small.ts": content, "edited.ts": lines(2000), ...sources("src", 100) };

export function job(tool: string, input: object, expect: RegExp): Job {
	return { tool, input: () => input, expect };
}

let edits = 0;
/** Changes the middle line, and the next time changes it back. */
function nextEdit(): object {
	const texts = [line(1000), "const changed = true;\n"];
	const [oldText, newText] = edits++ % 2 === 0 ? texts : texts.toReversed();
	return { path: "edited.ts", edits: [{ oldText, newText }] };
}

export const SMALL_JOBS = {
	read: job("read", { path: "small.ts" }, /^const value0000000/),
	write: job("write", { path: "written.ts", content }, /^Successfully/),
	edit: { tool: "edit", input: nextEdit, expect: /^Successfully/ },
	ls: job("ls", { path: "src" }, /file99\.ts$/),
	grep: job("grep", { pattern: "TODO", path: "src" }, /file90\.ts:\d+: \/\/ TODO/),
	find: job("find", { pattern: "*.ts", path: "src" }, /file99\.ts/),
	bash: job("bash", { command: "true" }, /^\(no output\)$/),
} satisfies Record<string, Job>;
