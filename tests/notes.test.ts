// The notes that say why the built-in sandbox refused a command something.
import assert from "node:assert/strict";
import { test } from "node:test";
import { localPi, makeRepository, setPolicy } from "./local/index.ts";
import { until, World } from "./support/index.ts";

const bash = (command: string) => ["bash", { command }];
const notesIn = (text: string) => [...text.matchAll(/\[pi-sbx: .*? to (\w+)\.test/g)].map(([, name]) => name);

test("a refusal is explained to the command that met it, whichever ends first", async (t) => {
	const world = new World(t, { files: { a: "" } });
	setPolicy(world, { network: { deniedDomains: ["*.test"] } });
	const pi = await localPi(world);
	const after = (name: string) => `until [ -e ${name} ]; do sleep 0.05; done`;
	const curl = (name: string) => `curl -so /dev/null -x $http_proxy http://${name}.test/`;
	const turn = pi.startSteps([
		bash(`${curl("one")}; touch first; ${after("end")}`),
		bash(`env -i ${curl("two")}; touch second; ${after("end")}`),
		bash(`${after("first")}; ${after("second")}`),
	]);
	await pi.untilRecord(({ type }) => type === "tool_execution_end");
	world.write({ end: "" });
	assert.deepEqual(
		(await turn.results).map(({ text }) => notesIn(text)),
		[["one"], ["two"], []],
	);

	// A job that has outlived its command is explained to the next one.
	await pi.call(...bash(`(${after("later")}; ${curl("three")}; echo >a) >/dev/null 2>&1 &`));
	world.write({ later: "" });
	await until(() => world.read("a"));
	assert.deepEqual(notesIn((await pi.shell("true")).output), ["three"]);
});

test("read-only paths are explained to a command that ran into one, and not to one that prints the words", async (t) => {
	const world = new World(t, {
		files: {
			"errno.h":
				"#define EBUSY 16 /* Device or resource busy */\n#define EROFS 30 /* Read-only file system */\n",
			"retry.js": 'if (error.message === "EROFS: read-only file system") retry();\n',
		},
	});
	await makeRepository(world);
	const pi = await localPi(world);
	for (const [command, isExplained] of [
		["cat errno.h", false],
		["cat errno.h missing", false],
		["grep -n EROFS errno.h retry.js", false],
		["touch .git/hooks/x", true],
		["touch .git/hooks/x; echo went on", true],
		["git config a.b c", true],
		[`node -e 'require("fs").writeFileSync(".pi/x", "")'`, true],
		[`python3 -c 'open(".pi/x", "w")'`, true],
	] as const) {
		const { text } = await pi.call("bash", { command });
		assert.equal(text.includes("[pi-sbx: The sandbox keeps"), isExplained, `${command}\n${text}`);
	}
});
