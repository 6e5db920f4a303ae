// The host files that `read` may have unasked, and their neighbours that it may not.
import assert from "node:assert/strict";
import { renameSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { sandboxedPi, World } from "./support/index.ts";
import { ALL_TOOLS } from "./support/main-job.ts";

const skill = (name: string) => `---\nname: ${name}\ndescription: A skill.\n---\nUse ${name}.\n`;
const read = async (pi, path) => (await pi.call("read", { path })).text;

test("a discovered skill can be read in any state, and nothing beside it", async (t) => {
	const world = new World(t);
	const skills = world.folder("home/.pi/agent/skills", {
		"deploy/SKILL.md": skill("deploy"),
		"deploy/docs/more.md": "more",
		"single.md": skill("single"),
		"notes.txt": "secret",
		"deploy-private/key": "secret",
	});
	symlinkSync("../notes.txt", join(skills, "deploy/link"));
	const pi = await world.startPi({ args: ALL_TOOLS });
	const allowed = async () => {
		assert.equal(await read(pi, `${skills}/deploy/docs/more.md`), "more");
		assert.match(await read(pi, "~/.pi/agent/skills/single.md"), /Use single/);
	};
	await allowed();
	world.sbx.create();
	await pi.ready();
	await allowed();
	for (const path of [
		"notes.txt",
		"deploy/../notes.txt",
		"deploy/link",
		"deploy-private/key",
		"single.md/../notes.txt",
	]) {
		assert.match(await read(pi, `${skills}/${path}`), /^ENOENT/, path);
	}
	assert.match(
		(await pi.call("grep", { pattern: "more", path: `${skills}/deploy` })).text,
		/^Path not found/,
	);
	assert.equal(pi.dialogs.length, 0);
});

test("a skill in the workspace follows no link on the host, and is the sandbox's once that is ready", async (t) => {
	const world = new World(t, {
		files: { "skills/own/SKILL.md": skill("own"), "skills/own/more.md": "more" },
	});
	const secrets = world.folder("private", { "more.md": "secret", "SKILL.md": "secret" });
	symlinkSync(join(secrets, "more.md"), world.path("skills/own/link"));
	const pi = await world.startPi({ args: ["--skill", world.path("skills/own")] });
	assert.equal(await read(pi, "skills/own/more.md"), "more");
	assert.match(await read(pi, "skills/own/link"), /leads through a symlink/);
	await pi.command("/skill:own");
	await pi.untilRecord(
		({ type, message }) => type === "message_end" && JSON.stringify(message).includes("Use own."),
	);
	await pi.watch(() => pi.records.at(-1)?.type === "agent_settled", "the turn's end");

	renameSync(world.path("skills/own"), world.path("skills/moved"));
	symlinkSync(secrets, world.path("skills/own"));
	assert.match(await read(pi, "skills/own/more.md"), /leads through a symlink/);
	await pi.command("/skill:own");
	await pi.untilNotice(/skill was not loaded/, "warning");

	world.sbx.create();
	await pi.ready();
	assert.match(await read(pi, "skills/own/more.md"), /^ENOENT/);
	rmSync(world.path("skills/own"));
	await pi.shell("mkdir /tmp/own; echo inside >/tmp/own/more.md; ln -s /tmp/own skills/own");
	assert.equal(await read(pi, "skills/own/more.md"), "inside\n");
	assert.doesNotMatch(JSON.stringify(pi.records), /secret/);
});

test("Pi's own docs can be read where the prompt says that they are", async (t) => {
	const { pi } = await sandboxedPi(t);
	await pi.chat();
	const [, docs] = pi.seenByModel.systemPrompt.match(/Additional docs: (.*)/) ?? [];
	assert.match(await read(pi, `${docs}/extensions.md`), /# Extensions/);
	assert.match(await read(pi, `${docs}/../package.json`), /^ENOENT/);
});

test("the whole output of a long command can be read at the path that the model is told", async (t) => {
	const { pi } = await sandboxedPi(t);
	const command = "seq 30000";
	const onHost = pi.start("bash", { command, execution_target: "host" });
	(await pi.nextDialog()).answer(true);
	const paths = [
		(await onHost.result).details?.fullOutputPath,
		(await pi.shell(command)).fullOutputPath,
		(await pi.call("bash", { command })).text.match(/Full output: (.*)\]$/)?.[1],
	];
	for (const path of paths) {
		assert.match((await pi.call("read", { path, offset: 2, limit: 2 })).text, /^2\n3\n\n\[29998 more lines/);
	}
});

test("of Pi's temporary files, only this session's can be read", async (t) => {
	const { pi, world } = await sandboxedPi(t);
	const [pasted, unpasted] = [0, 1].map(() => `pi-clipboard-${crypto.randomUUID()}.png`);
	const foreign = "pi-bash-0123456789abcdef.log";
	world.folder("tmp", { [pasted]: "pasted", [unpasted]: "secret", [foreign]: "secret" });
	const from = pi.records.length;
	await pi.command(`Look at ${world.tmp}/${pasted}`);
	await pi.untilRecord(({ type }) => type === "agent_settled", from);
	assert.equal(await read(pi, join(world.tmp, pasted)), "pasted");
	// The scripted model's prompts are the user's words too, so this name must not stand in one.
	const spelled = `file://${world.tmp}/${unpasted.replace("-", "%2D")}`;
	await pi.shell(`echo Full output: ${world.tmp}/${foreign}`);
	for (const path of [spelled, join(world.tmp, foreign)]) assert.match(await read(pi, path), /^ENOENT/);
});
