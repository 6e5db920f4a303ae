// The job that the product exists for: a model fixes a bug in a source tree, with all seven tools.
// The tree needs only sh, so the job runs in any image.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { writeFiles } from "./files.ts";
import type { Pi } from "./pi.ts";

const BUGGY =
	"# Sums its arguments.\nsum() {\n\ttotal=1\n\tfor n; do total=$((total + n)); done\n\techo $total\n}\n";

const PROJECT = {
	".gitignore": "build/\n",
	"README.md": "A tiny library. `sh test/run.sh` tests it.\n",
	"build/stale.sh": "echo ignored\n",
	"src/max.sh": 'max() { if [ "$1" -gt "$2" ]; then echo "$1"; else echo "$2"; fi; }\n',
	"src/sum.sh": BUGGY,
	"test/run.sh": [
		". src/max.sh; . src/sum.sh",
		'check() { [ "$1" = "$2" ] || { echo "expected $2, got $1"; exit 1; }; }',
		'check "$(max 2 3)" 3',
		'check "$(sum 2 3)" 5',
		'echo "all passed"\n',
	].join("\n"),
};

/** `folder` is Pi's working directory, on the host. */
export async function doMainJob(pi: Pi, folder: string): Promise<void> {
	writeFiles(folder, PROJECT);
	const [ls, find, grep, read, failing, edit, passing, write] = await pi.startSteps(
		[
			["ls", {}],
			["find", { pattern: "*.sh" }],
			["grep", { pattern: "total=\\d", path: "src" }],
			["read", { path: "src/sum.sh" }],
		],
		[["bash", { command: "sh test/run.sh" }]],
		[["edit", { path: "src/sum.sh", edits: [{ oldText: "total=1", newText: "total=0" }] }]],
		[["bash", { command: "sh test/run.sh" }]],
		[["write", { path: "docs/changes.md", content: "Sums start at zero.\n" }]],
	).results;

	// The built-in sandbox keeps an empty .pi there.
	assert.equal(ls.text.replace(".pi/\n", ""), ".gitignore\nbuild/\nREADME.md\nsrc/\ntest/");
	assert.equal(find.text, "src/max.sh\nsrc/sum.sh\ntest/run.sh");
	assert.equal(grep.text, "sum.sh:3: \ttotal=1");
	assert.equal(read.text, BUGGY);
	assert.match(failing.text, /^expected 5, got 6\n+Command exited with code 1$/);
	assert.equal(failing.isError, true);
	assert.match(String(edit.details?.diff), /-3 \ttotal=1\n\+3 \ttotal=0/);
	assert.deepEqual([passing.text, passing.isError], ["all passed\n", false]);
	assert.equal(write.isError, false, write.text);
	assert.equal(readFileSync(join(folder, "src/sum.sh"), "utf8"), BUGGY.replace("total=1", "total=0"));
	assert.equal(readFileSync(join(folder, "docs/changes.md"), "utf8"), "Sums start at zero.\n");
}

/** Pi activates only four tools unless it is told otherwise. */
export const ALL_TOOLS = ["--tools", "bash,edit,find,grep,ls,read,write"];
