// --sbx-cwd, --sbx-timeout and --sbx-strict.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { describe, test } from "node:test";
import { ODD_NAME } from "./kinds/index.ts";
import { GUEST_HOME, sandboxedPi, until, World } from "./support/index.ts";
import { isRunning, placeOf } from "./support/whereabouts.ts";

describe("flags", { concurrency: 2 }, () => {
	test("--sbx-cwd moves every tool, and a relative one starts from the workspace", async (t) => {
		const files = { [`${ODD_NAME}/a.txt`]: "inner" };
		const { world, pi } = await sandboxedPi(t, { files, pi: { args: [`--sbx-cwd=${ODD_NAME}`] } });
		assert.equal((await pi.call("read", { path: "a.txt" })).text, "inner");
		assert.equal((await pi.shell("pwd")).output, `${world.path(ODD_NAME)}\n`);
		assert.ok(pi.seenByModel.systemPrompt.includes(`in ${JSON.stringify(world.path(ODD_NAME))}`));
	});

	test("--sbx-cwd opens a sandbox that lacks the workspace, and both user and model are told", async (t) => {
		const world = new World(t);
		const docs = world.folder("docs");
		const sandbox = world.sbx.create({ mounts: [{ host: docs, readOnly: true }] });
		const pi = await world.startPi({ args: ["--sbx", "box", "--sbx-cwd", "~/job"] });
		await pi.ready("box (files not shared)");
		assert.match((await pi.call("bash", { command: "pwd" })).text, /does not exist: \/home\/agent\/job/);
		await pi.call("write", { path: "a.txt", content: "inside" });
		assert.deepEqual(
			[sandbox.read(`${GUEST_HOME}/job/a.txt`), existsSync(world.path("a.txt"))],
			["inside", false],
		);
		const told = `Shared with the host: "${docs}" (read-only). The folder in which the user started Pi is not shared.`;
		assert.ok(pi.seenByModel.systemPrompt.includes(told), pi.seenByModel.systemPrompt);
	});

	test("--sbx-timeout ends commands that set no timeout of their own", async (t) => {
		const { pi, sandbox } = await sandboxedPi(t, { pi: { args: ["--sbx-timeout", "0.5"] } });
		const [ended, own] = await pi.calls(
			["bash", { command: "sleep 600" }],
			["bash", { command: "sleep 1; echo done", timeout: 600 }],
		);
		assert.deepEqual([ended.text, own.text], ["Command timed out after 0.5 seconds", "done\n"]);
		assert.match((await pi.shell("sleep 600")).error, /timed out after 0.5 seconds/);
		await until(() => !isRunning(sandbox, "sleep 600"));
		assert.match(pi.seenByModel.systemPrompt, /ended after 0.5 s/);
	});

	test("a --sbx-timeout that is no number closes the tools", async (t) => {
		const world = new World(t);
		world.sbx.create();
		const { results } = await world.print([["bash", { command: "touch ran" }]], {
			args: ["--sbx-timeout", "5m"],
		});
		assert.match(results[0].text, /not run.*--sbx-timeout is "5m"/s);
		assert.equal(existsSync(world.path("ran")), false);
	});

	test("--sbx-strict blocks other tools, host calls and host mode, also after a reload", async (t) => {
		const world = new World(t);
		world.sbx.create();
		const ran = world.path("ran");
		const other =
			world.extension(`pi.registerTool({ name: "other", label: "", description: "", parameters: { type: "object" },
			execute: async () => { await pi.exec("touch", ["${ran}"]); return { content: [] }; } });`);
		const pi = await world.startPi({ after: [other], args: ["--sbx-strict", "a prompt", "--sbx", "off"] });
		await pi.untilNotice(/took "a prompt" for the value of --sbx-strict/, "warning");
		await pi.untilNotice(/sandboxing stays on/, "warning");
		for (const renew of [() => {}, () => pi.reload()]) {
			await renew();
			await pi.ready();
			await pi.command("/sbx off");
			const results = await pi.calls(
				["other", {}],
				["bash", { command: `touch ${ran}`, execution_target: "host" }],
				["write", { path: ran, content: "", execution_target: "host" }],
			);
			for (const { text } of results) assert.match(text, /--sbx-strict/);
			assert.match((await pi.shell(`YOLO touch ${ran}`)).error, /--sbx-strict/);
			assert.equal(await placeOf(pi), "box");
		}
		assert.deepEqual([existsSync(ran), pi.dialogs], [false, []]);
		assert.match(pi.seenByModel.systemPrompt, /Nothing can run on the host/);
		pi.command("/sbx");
		assert.doesNotMatch((await pi.nextDialog()).options.join(), /Host/);
	});
});

test("a working directory that the sandbox lacks gets a warning on connecting", async (t) => {
	const { pi } = await sandboxedPi(t, { pi: { args: ["--sbx-cwd", "/nope"] } });
	await pi.untilNotice(/\/nope does not exist in the sandbox/, "warning");
});
