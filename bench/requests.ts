// Requests to a virtiofs server with no cache: each tool's, beside those of a program that does the same.
import assert from "node:assert/strict";
import { copyFileSync } from "node:fs";
import { join } from "node:path";
import { Machine } from "../tests/real/vm/machine.ts";
import { createSandbox, worldIn } from "../tests/real/vm/sandbox.ts";
import { which } from "../tests/support/index.ts";
import { openSession } from "../tests/support/session.ts";
import { text } from "./support/corpus.ts";
import { against, table } from "./support/report.ts";

const [FOLDER, GREP_GOAL] = ["a/b/c/d/e", 1250];
const [file, content] = [`${FOLDER}/file`, `start\n${text(10_000)}`];
/** 100 files in 31 folders: `src`, five in it, and five in each of those. */
const tree = Array.from({ length: 100 }, (_, index) => [
	`src/${index % 5}/${index % 25}/${index}.ts`,
	text(2000),
]);

const machine = new Machine();
try {
	await machine.start();
	for (const name of ["rg", "fd"]) {
		copyFileSync(which(name), join(machine.share("always"), name));
		machine.sh(`install /shares/always/${name} /usr/bin/`);
	}
	const world = worldIn(undefined, machine, "never");
	try {
		world.write({ [file]: content, ...Object.fromEntries(tree) });
		createSandbox(machine, "never", world);
		const { call, ready } = await openSession(world);
		await ready();
		const count = async (tool: string, input: object): Promise<number> => {
			const work = async () => {
				const { isError, text } = await call(tool, input);
				assert.equal(isError, false, text);
			};
			return (await machine.requestsFor(work)).length;
		};
		await count("bash", { command: "true" });
		const shell = await count("bash", { command: "true" });
		const row = table("Requests to the file server", ["Call", "Requests", "Program", "Its requests", "Goal"]);
		for (const [name, tool, input, command, goal] of [
			["read 10 KB", "read", { path: file }, `cat ${file}`],
			["write a new file", "write", { path: `${file}2`, content }, `echo >${file}3`],
			["write over a file", "write", { path: file, content }, `echo >${file}3`],
			["edit", "edit", { path: file, edits: [{ oldText: "start", newText: "begin" }] }, `sed -i 1d ${file}`],
			["ls", "ls", { path: FOLDER }, `ls -p ${FOLDER}`],
			["grep", "grep", { pattern: "absent", path: "src" }, "rg --hidden absent src; [ $? = 1 ]", GREP_GOAL],
			["find", "find", { pattern: "*.ts", path: "src" }, "fd --hidden --glob '*.ts' src"],
		]) {
			const ours = await count(tool, input);
			const theirs = (await count("bash", { command })) - shell;
			row(name, ours, command.split(" ")[0], theirs, goal ? against(ours, goal) : "");
		}
	} finally {
		await world.close();
	}
} finally {
	await machine.stop();
}
