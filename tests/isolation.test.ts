import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { World } from "./support/index.ts";
import { ALL_TOOLS } from "./support/main-job.ts";

const SECRET = "only-the-host-knows";

for (const name of ["box", "local"]) {
	async function setUp(t) {
		const world = new World(t);
		world.sbx.create();
		const outside = world.folder("outside", { "private.txt": SECRET });
		world.write({ "inside.txt": "shared\n", link: { link: outside } });
		const pi = await world.startPi({ args: ["--sbx", name, ...ALL_TOOLS], env: { HOST_ONLY: SECRET } });
		return { world, outside, pi: await pi.ready(name) };
	}

	describe(name === "box" ? "in an sbx sandbox" : "in the built-in sandbox", { concurrency: 2 }, () => {
		test("no tool reaches a host file outside the workspace", async (t) => {
			const { outside, pi } = await setUp(t);
			assert.equal((await pi.call("read", { path: "inside.txt" })).text, "shared\n");
			for (const folder of [outside, "../../outside", "link"]) {
				const path = `${folder}/private.txt`;
				const results = await pi.calls(
					["read", { path }],
					["edit", { path, edits: [{ oldText: "only", newText: "not only" }] }],
					["grep", { pattern: "only", path: folder }],
					["find", { pattern: "*", path: folder }],
					["ls", { path: folder }],
					["bash", { command: `cat ${path}` }],
				);
				const notFound = [
					/^ENOENT: no such file or directory/,
					/^Could not edit file: .*ENOENT/,
					/^Path not found/,
					/is not a directory/,
					/^Path not found/,
					/^cat: .*No such file/,
				];
				for (const [index, expected] of notFound.entries()) {
					assert.equal(results[index].isError, true);
					assert.match(results[index].text, expected);
				}
				assert.match((await pi.shell(`cat ${path}`)).output, /No such file/);
			}
			await pi.call("write", { path: `${outside}/private.txt`, content: "changed" });
			await pi.call("bash", { command: `echo new > ${outside}/new.txt` });
			assert.deepEqual(readdirSync(outside), ["private.txt"]);
			assert.equal(readFileSync(join(outside, "private.txt"), "utf8"), SECRET);
			assert.ok(!JSON.stringify(pi.records).includes(SECRET));
		});

		test("no tool sees a host variable", async (t) => {
			const { pi } = await setUp(t);
			const command = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline";
			const [bash, read] = await pi.calls(["bash", { command }], ["read", { path: "/proc/self/environ" }]);
			const shell = await pi.shell(command);
			for (const text of [bash.text, shell.output]) assert.match(text, /^HOME=/m);
			for (const text of [bash.text, read.text, shell.output]) assert.ok(!text.includes(SECRET), text);
		});
	});
}
