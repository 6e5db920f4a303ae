// Containers that are not running, or are short of something: the cause is named, and the advice works.
// With cgroup v1 only a rootful engine can pause a container or limit it.
import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { assertDoctor } from "../../kinds/doctor.ts";
import { checkProcessLimit } from "../../kinds/process-limit.ts";
import { controller, FAST_HEARTBEAT, GUEST_HOME, until, World, writeFiles } from "../../support/index.ts";
import { advised, assertWorks, GREEDY, largeEdit, MEMORY_MIB, runOutOfMemory } from "./advice.ts";
import { ENGINES, ROOTFUL, useEngine } from "./containers.ts";

const LITTLE_MEMORY = [`--memory=${MEMORY_MIB}m`, `--memory-swap=${MEMORY_MIB}m`];

for (const [client, rootful] of Object.entries(ROOTFUL)) {
	const setUp = (t: TestContext) => {
		const world = new World(t);
		const engine = useEngine(world, rootful);
		const follow = (message: string, subcommand: string, values?: Record<string, string>) =>
			engine.run(...advised(message, `${client} ${subcommand}`, values).slice(1));
		return { world, engine, follow };
	};

	test(`${client}: a container that is new, stopped, paused or gone`, async (t) => {
		const { world, engine, follow } = setUp(t);
		const { id, name } = await engine.create();
		await follow(await assertDoctor(world, name, 1, /has never been started/), "start");
		await engine.run("kill", id);
		await engine.run("wait", id);
		await follow(await assertDoctor(world, name, 1, /has been stopped/), "start");
		await engine.run("pause", id);
		const pi = await world.startPi({ args: ["--sbx", name], env: FAST_HEARTBEAT });
		await follow((await pi.untilNotice(/is paused/)).message, "unpause");

		const interrupt = async (...command: string[]) => {
			const call = (await pi.ready(name)).start("bash", { command: "echo started; sleep 600" });
			await call.untilOutput(/started/);
			await engine.run(...command, id);
			return (await call.result).text;
		};
		await follow(await interrupt("pause"), "unpause");
		assert.match(await interrupt("rm", "--force"), /interrupted/);
		await assertDoctor(world, name, 1, /was not found/);
	});

	test(`${client}: a container that lacks its user, its working directory or sh`, async (t) => {
		const { world, engine } = setUp(t);
		const label = `--label=devcontainer.metadata=${JSON.stringify({ remoteUser: "vscode" })}`;
		const { id, name } = await engine.start({ options: [label, `--workdir=${GUEST_HOME}`] });
		const asRoot = (script: string) =>
			engine.run("exec", "--user=0", "--workdir", "/", id, "bash", "-c", script);
		await assertDoctor(world, name, 1, /Add that user to the image/);
		await asRoot(`echo vscode:x:1000:1000::/tmp:/bin/bash >>/etc/passwd; rm -r ${GUEST_HOME}`);
		await assertDoctor(world, name, 1, /Make the container's working directory again/);
		await asRoot(`mkdir ${GUEST_HOME}`);
		await assertWorks(world, name);
		await asRoot("rm /usr/bin/sh");
		await assertDoctor(world, name, 1, /image needs `sh`/);
	});

	test(`${client}: a read-only container`, async (t) => {
		const { world, engine } = setUp(t);
		// Podman would otherwise add temporary folders of its own, in which the worker runs.
		const [readOnly, noexec] =
			client === "docker"
				? [["--read-only"], ["--tmpfs", "/tmp"]]
				: [
						["--read-only", "--read-only-tmpfs=false"],
						["--tmpfs", "/tmp:noexec"],
					];
		const start = async (name: string, options: string[]) =>
			(await engine.start({ name, options: [...readOnly, ...options] })).name;
		const message = await assertDoctor(world, await start("refused", noexec), 1, /has no folder/);

		await assertWorks(world, await start("exec", advised(message, "--tmpfs /tmp")));
		const values = { DIR: world.folder("exported") };
		await world.run(controller, advised(message, "pi-sbx worker export", values).slice(1));
		await assertWorks(world, await start("mounted", [...noexec, ...advised(message, "-v", values)]));
	});

	test(`${client}: a worker that is killed at the memory limit`, async (t) => {
		const { world, engine, follow } = setUp(t);
		const { name } = await engine.start({
			options: LITTLE_MEMORY,
		});
		const pi = await (await world.startPi({ args: ["--sbx", name] })).ready(name);
		const text = await runOutOfMemory(world, pi);
		assert.match(text, new RegExp(`worker was killed.*memory limit of ${MEMORY_MIB} MiB`));
		await follow(text, "update", { SIZE: "1g" });
		// A worker reads its limits once.
		await pi.command("/sbx on");
		assert.match((await (await pi.ready(name)).call(...largeEdit(world))).text, /^Successfully replaced/);
	});

	test(`${client}: a container whose own command ran out of memory`, async (t) => {
		const { world, engine, follow } = setUp(t);
		const { id, name } = await engine.create({ options: LITTLE_MEMORY, command: GREEDY });
		await engine.run("start", id);
		await engine.run("wait", id);
		const message = await assertDoctor(world, name, 1, /ran out of memory/);
		await follow(message, "update", { SIZE: "1g" });
		await follow(message, "start");
		await until(async () =>
			(await engine.run("exec", id, "sh", "-c", "cat /proc/[0-9]*/comm; true")).includes("sleep"),
		);
		await assertWorks(world, name);
	});

	test(`${client}: the process limit, at connection`, async (t) => {
		const { world, engine, follow } = setUp(t);
		const { id, name } = await engine.start();
		let message: string;
		// With its own two, the runtime or the shell runs out at a different step for each.
		for (const limit of [2, 3, 4, 5, 6, 7]) {
			await engine.run("update", `--pids-limit=${limit}`, id);
			message = await assertDoctor(world, name, 1, /Could not start a worker.*limit on processes/);
		}
		await follow(message, "update", { NUMBER: "40" });
		await assertWorks(world, name);

		await engine.run("exec", id, "sh", "-c", "for _ in $(seq 35); do sleep 600 >/dev/null 2>&1 & done");
		message = await assertDoctor(world, name, 1, /limit on processes/);
		await follow(message, "stop");
		await follow(message, "start");
		await assertWorks(world, name);
	});

	test(`${client}: the process limit, in a session`, async (t) => {
		const { world, engine } = setUp(t);
		const home = world.folder("guest-home");
		const { id, name, folder, processes } = await engine.start({
			options: [`--volume=${home}:${GUEST_HOME}`],
		});
		await checkProcessLimit(await (await world.startPi({ args: ["--sbx", name] })).ready(name), {
			folder,
			processes,
			lower: () => engine.run("update", "--pids-limit=1", id),
			raise: () => engine.run("update", "--pids-limit=100", id),
			setProfile: (text) => writeFiles(home, { ".profile": text }),
		});
	});
}

for (const [title, each] of Object.entries(ENGINES)) {
	test(`${title}: a container whose user cannot write the workspace`, async (t) => {
		const world = new World(t);
		const { name } = await useEngine(world, { ...each, user: "1234" }).start();
		const message = await assertDoctor(
			world,
			name,
			1,
			/\(uid 1234\) cannot write \S+, which belongs to uid \d+/,
		);
		await (await world.startPi({ args: ["--sbx", name] })).untilNotice(/uid 1234\) cannot write/, "warning");
		const [, user] = advised(message, "--user");
		await assertWorks(world, (await useEngine(world, { ...each, user }).start({ name: "fixed" })).name);
	});
}

// Podman restarts one at once, and has no such state.
test("docker: a container that keeps restarting", async (t) => {
	const world = new World(t);
	const engine = useEngine(world, ROOTFUL.docker);
	const command = ["sh", "-c", "echo last words; exit 3"];
	const { id, name } = await engine.create({ options: ["--restart=always"], command });
	await engine.run("start", id);
	const message = await until(async () => {
		const { stdout } = await world.run(controller, ["doctor", name]);
		return stdout.includes("has exited with code 3, and is restarting") && stdout;
	});
	assert.match(await engine.run(...advised(message, "docker logs").slice(1)), /last words/);
});
