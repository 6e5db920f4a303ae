// The API for other extensions, and the example that uses it.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { root, sandboxedPi, succeed, until, World } from "./support/index.ts";
import { isRunning } from "./support/whereabouts.ts";

const EXAMPLE = join(root, "examples/git-status.ts");

/** An extension in a package of its own. `/NAME CODE` runs an async function's body with `api` and `phases`. */
function probe(world: World, name: string): string {
	const source = `
		import { withSandboxApi } from "pi-sbx/api";
		export default function (pi) {
			const [offers, phases] = [[], []];
			let early;
			withSandboxApi(pi, (api) => {
				offers.push(api);
				api.onChange(({ phase }) => phases.push(phase));
				early = api.exec("touch early").then(() => "ran", (error) => error.message);
			});
			pi.registerCommand("${name}", { handler: async (code, context) => {
				const run = new (async () => {}).constructor("api", "phases", "offers", "early", code);
				const outcome = await run(offers[0], phases, offers, early).catch((error) => ({ thrown: error.message }));
				context.ui.notify(JSON.stringify({ outcome }));
			} });
		}`;
	return join(world.folder(name, { "index.ts": source, "node_modules/pi-sbx": { link: root } }), "index.ts");
}

async function probedPi(t, args: string[] = []) {
	const world = new World(t, { files: { "a.txt": "one\n" } });
	const sandbox = world.sbx.create();
	const pi = await world.startPi({ args, before: [probe(world, "before")], after: [probe(world, "after")] });
	const ask = async (code: string, name = "after") => {
		await pi.command(`/${name} ${code}`);
		return JSON.parse(pi.notices.findLast(({ message }) => message.startsWith("{")).message).outcome;
	};
	return { world, sandbox, pi: await pi.ready(), ask };
}

describe("the API", { concurrency: 2 }, () => {
	test("prepares a command line for the sandbox that is in use, and none for the host", async (t) => {
		const { world, pi, ask } = await probedPi(t);
		world.sbx.create({ name: "second" });
		await pi.command("/sbx second");
		await pi.ready("second");
		const prepare = (program: object) => ask(`return api.prepareProcess(${JSON.stringify(program)})`);
		const { command, args } = await prepare({
			command: "sh",
			args: ["-c", 'uname -n; pwd; cat; echo "$0"', "--sbx=a b"],
		});
		const output = await succeed(command, args, { cwd: "/", env: world.env, input: "in\n" });
		assert.equal(output, `second\n${world.workspace}\nin\n--sbx=a b\n`);
		for (const program of [{}, { command: "" }, { command: "a", args: "b" }, { command: "a", args: ["\0"] }])
			assert.match((await prepare(program)).thrown, /takes \{ command, args \}/);
		await pi.command("/sbx off");
		assert.match((await prepare({ command: "true" })).thrown, /sandboxing is off/);
	});

	test("is offered once in either load order, and again after a reload", async (t) => {
		const { world, pi, ask } = await probedPi(t);
		const folders = [{ host: world.workspace, sandbox: world.workspace, writable: true }];
		for (const renew of [() => {}, () => pi.reload(), () => pi.newSession()]) {
			await renew();
			await pi.ready();
			for (const name of ["before", "after"]) {
				assert.deepEqual(await ask("return [offers.length, api.version, phases, api.state()]", name), [
					1,
					1,
					["waiting", "connecting", "ready"],
					{ phase: "ready", name: "box", cwd: world.workspace, folders },
				]);
				assert.match(await ask("return early", name), /not run: pi-sbx has no session yet/);
			}
			await ask("globalThis.first ??= api");
		}
		assert.match((await ask("return first.exec('touch early')")).thrown, /not run/);
		assert.equal(existsSync(world.path("early")), false);
	});

	test("runs commands and tools in the sandbox", async (t) => {
		const { world, sandbox, pi, ask } = await probedPi(t, ["--sbx-strict"]);
		const streamed = `let text = "";
			const ended = await api.exec("uname -n; echo no >&2; exit 3", { onData: (bytes) => (text += bytes) });
			return [text, ended]`;
		assert.deepEqual(await ask(streamed), ["box\nno\n", { exitCode: 3 }]);
		await ask(`await api.runTool("edit", { path: "a.txt", edits: [{ oldText: "one", newText: "two" }] })`);
		assert.equal(world.read("a.txt"), "two\n");
		assert.equal(await ask(`return (await api.runTool("read", { path: "a.txt" })).content[0].text`), "two\n");
		assert.match((await ask(`return api.runTool("ls", { path: "${world.agentDir}" })`)).thrown, /not found/);
		assert.match((await ask(`return api.exec("sleep 600", { timeout: 0.2 })`)).thrown, /timeout|timed out/);

		await ask(`globalThis.stop = new AbortController();
			globalThis.call = api.exec("sleep 601", { signal: stop.signal }).catch((error) => error.message)`);
		await until(() => isRunning(sandbox, "sleep 601"));
		assert.match(await ask("stop.abort(); return call"), /aborted/);
		const failing = `return api.exec("echo x; sleep 602", { onData() { throw new Error("mine") } })`;
		assert.deepEqual(await ask(failing), { thrown: "mine" });
		await until(() => !sandbox.processes().some(({ command }) => command.startsWith("sleep")));
		assert.deepEqual(pi.warnings, []);
	});

	test("fails closed, and survives a listener that fails", async (t) => {
		const { world, sandbox, pi, ask } = await probedPi(t);
		const calls = [`api.exec("touch ran")`, `api.runTool("write", { path: "ran", content: "" })`];
		const assertRefused = async (calls: string[], why: RegExp) => {
			for (const call of calls) assert.match((await ask(`return ${call}`)).thrown, why);
		};
		await assertRefused(
			[
				`api.runTool("bash", { command: "touch ran", execution_target: "host" })`,
				`api.runTool("write", { path: "ran" })`,
				`api.runTool("constructor", {})`,
				`api.exec(["touch", "ran"])`,
			],
			/not a valid sandboxed call/,
		);
		await ask(`api.onChange(() => { throw new Error("at once") });
			api.onChange(async () => { throw new Error("later") });
			api.onChange(() => phases.push("unsubscribed"))()`);
		await pi.command("/sbx off");
		await assertRefused(calls, /sandboxing is off/);
		assert.deepEqual(await ask("return [phases.at(-1), api.state()]"), [
			"host",
			{ phase: "host", folders: [] },
		]);
		assert.deepEqual(
			pi.warnings,
			["at once", "later"].map((why) => `An extension's pi-sbx listener failed: ${why}`),
		);
		await sandbox.remove();
		await pi.command("/sbx box");
		await assertRefused(calls, /waiting for sandbox box/);
		assert.deepEqual([existsSync(world.path("ran")), pi.dialogs], [false, []]);
	});
});

describe("the example", { concurrency: 2 }, () => {
	test("runs git in the sandbox, and not in host mode", async (t) => {
		const { world, pi } = await sandboxedPi(t, { files: { "new.txt": "" }, pi: { before: [EXAMPLE] } });
		await succeed("git", ["init", "-qb", "topic"], { cwd: world.workspace, env: world.env });
		const monitor = `uname -n >${world.path(".git/ran-on")}; false`;
		await succeed("git", ["config", "core.fsmonitor", monitor], { cwd: world.workspace, env: world.env });
		assert.equal((await pi.call("git_status", {})).text, "?? new.txt\n");
		assert.equal(readFileSync(world.path(".git/ran-on"), "utf8"), "box\n");
		await pi.command("/sbx off");
		assert.match((await pi.call("git_status", {})).text, /not run: sandboxing is off/);
		await pi.command("/sbx on");
		await pi.untilRecord(({ statusKey, statusText }) => statusKey === "branch" && statusText === "topic");
	});

	test("fails without pi-sbx", async (t) => {
		const { results } = await new World(t).print([["git_status", {}]], { product: false, after: [EXAMPLE] });
		assert.deepEqual(
			[results[0].isError, results[0].text],
			[true, "git_status needs pi-sbx, which is not loaded."],
		);
	});
});
