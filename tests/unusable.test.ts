// A container or pod that is not running, or is short of something. tests/real/engines/ follows the advice.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startCluster } from "./kinds/cluster.ts";
import { assertDoctor } from "./kinds/doctor.ts";
import { startEngine } from "./kinds/engine.ts";
import { createGuest } from "./kinds/guests.ts";
import { withoutPodman } from "./kinds/index.ts";
import { createLimitedGuest } from "./kinds/limited.ts";
import { checkProcessLimit } from "./kinds/process-limit.ts";
import { controller, FAST_HEARTBEAT, GUEST_HOME, signal, until, World, writeFiles } from "./support/index.ts";
import type { Pi } from "./support/pi.ts";
import type { Sandbox, SandboxOptions } from "./support/sandbox.ts";
import { isRunning, workersIn } from "./support/whereabouts.ts";

/** As `docker run --read-only --tmpfs /tmp` leaves them. */
const READ_ONLY: SandboxOptions = {
	folders: { [GUEST_HOME]: "readOnly", "/var/tmp": "readOnly", "/tmp": "noexec", "/dev/shm": "noexec" },
};

/** Returns what the call that it interrupts is told. */
async function killWorker(pi: Pi, guest: Sandbox): Promise<string> {
	const call = pi.start("bash", { command: "sleep 600" });
	await until(() => isRunning(guest, "sleep 600"));
	signal(workersIn(guest)[0]);
	const { text } = await call.result;
	await until(() => !isRunning(guest, "sleep 600"));
	return text;
}

describe("unusable sandboxes", { concurrency: 2 }, () => {
	for (const client of ["docker", "podman"] as const) {
		const skip = client === "podman" && withoutPodman();

		test(`${client}: a container's state is named, with the command that ends it`, { skip }, async (t) => {
			const world = new World(t);
			const container = (await startEngine(world, client)).add({ name: "dev" });
			for (const [state, wanted] of [
				[{ status: "paused" }, `is paused.*${client} unpause dev`],
				[{ status: "created" }, `has never been started.*${client} start dev`],
				[{ status: "exited", exitCode: 3 }, `has exited with code 3.*${client} start dev`],
				[{ status: "restarting" }, `code 3, and is restarting.*${client} logs dev`],
				[{ status: "exited", exitCode: 137 }, `has been stopped.*${client} start dev`],
				[{ memory: 64 << 20 }, `stopped, or killed at its memory limit of 64 MiB.*${client} update --memory`],
				[{ oomKilled: true }, `ran out of memory.*${client} update --memory.*${client} start dev`],
			] as const) {
				Object.assign(container, state);
				await assertDoctor(world, `${client}:dev`, 1, new RegExp(wanted, "s"));
			}
		});

		test(`${client}: a killed worker is put down to the memory limit, if there is one`, {
			skip,
		}, async (t) => {
			const world = new World(t);
			const guest = createGuest(world, { mounts: [world.workspace] });
			const container = (await startEngine(world, client)).add({ name: "dev", guest, memory: 64 << 20 });
			const name = `${client}:dev`;
			const pi = await world.startPi({ args: ["--sbx", name] });
			const atTheLimit =
				/worker was killed.*memory limit of 64 MiB.*update --memory SIZE --memory-swap SIZE dev/;
			assert.match(await killWorker(await pi.ready(name), guest), atTheLimit);
			await pi.untilNotice(atTheLimit);
			container.memory = 0;
			assert.match(
				await killWorker(await pi.ready(name), guest),
				/killed, as happens when a sandbox is stopped/,
			);
		});
	}

	test("what the runtime says of an exec that it could not start gets its fix", async (t) => {
		const world = new World(t);
		const container = (await startEngine(world, "docker")).add({ name: "dev" });
		for (const [execError, fix] of [
			["unable to find user vscode: no matching entries in passwd file", /correct `remoteUser`/],
			['chdir to cwd ("/app") set in config.json failed: no such file or directory', /exec --workdir/],
			["unable to start container process: read init-p: connection reset by peer", /update --pids-limit/],
		] as const) {
			container.execError = execError;
			await assertDoctor(world, "docker:dev", 1, fix);
		}
	});

	test("a paused container is named and waited for, before a session and in it", async (t) => {
		const world = new World(t);
		const guest = createGuest(world, { mounts: [world.workspace] });
		const container = (await startEngine(world, "docker")).add({ name: "dev", guest, status: "paused" });
		const pi = await world.startPi({ args: ["--sbx", "docker:dev"], env: FAST_HEARTBEAT });
		await pi.untilNotice(/is paused.*keeps looking/s, "info");
		container.status = "running";
		await pi.ready("docker:dev");

		container.status = "paused";
		signal(workersIn(guest)[0], "SIGSTOP");
		assert.match(
			(await pi.call("bash", { command: "true" })).text,
			/interrupted.*is paused.*docker unpause dev/,
		);
		container.status = "running";
		assert.equal((await (await pi.ready("docker:dev")).shell("echo ran")).output, "ran\n");
	});

	test("with no folder for the worker, the advice fits the kind", async (t) => {
		const world = new World(t);
		const guest = createGuest(world, READ_ONLY);
		(await startEngine(world, "docker")).add({ name: "dev", guest });
		await startCluster(world, [{ name: "web", containers: { app: guest } }]);
		await assertDoctor(world, "docker:dev", 1, /no folder.*--tmpfs \/tmp:exec.*worker export.*-v /s);
		await assertDoctor(world, "k8s:web", 1, /no folder.*emptyDir.*worker export/s);
	});

	test("k8s: a pod's state is named", async (t) => {
		const world = new World(t);
		const containers = { app: undefined };
		const waiting = (reason: string) => ({ waiting: { reason, message: "the cluster's words" } });
		const ended = (reason: string, exitCode: number) => ({ terminated: { reason, exitCode } });
		await startCluster(world, [
			{ name: "pulling", containers, phase: "Pending", status: { state: waiting("ImagePullBackOff") } },
			{ name: "done", containers, phase: "Succeeded", status: { state: ended("Completed", 0) } },
			{ name: "killed", containers, memory: "64Mi", phase: "Failed", status: { state: ended("Error", 137) } },
			{
				name: "greedy",
				containers,
				memory: "64Mi",
				status: { state: waiting("CrashLoopBackOff"), lastState: ended("OOMKilled", 137) },
			},
		]);
		const pending = /\(Pending, ImagePullBackOff\).*\| the cluster's words.*kubectl describe pod pulling/s;
		await assertDoctor(world, "k8s:pulling", 1, pending);
		await assertDoctor(world, "k8s:mine/done", 1, /exited with code 0.*kubectl describe pod done -n mine/s);
		await assertDoctor(world, "k8s:killed", 1, /perhaps at its memory limit of 64Mi.*limits\.memory/s);
		await assertDoctor(world, "k8s:greedy/app", 1, /out of memory at its limit of 64Mi.*limits\.memory/s);
	});

	test("k8s: a killed worker is put down to the memory limit", async (t) => {
		const world = new World(t);
		const guest = createGuest(world);
		await startCluster(world, [{ name: "web", containers: { app: guest }, memory: "64Mi" }]);
		const pi = await (await world.startPi({ args: ["--sbx", "k8s:web"] })).ready(
			"k8s:web (files not shared)",
		);
		assert.match(await killWorker(pi, guest), /worker was killed.*memory limit of 64Mi.*limits\.memory/);
	});

	for (const shell of ["sh", "bash", "busybox"]) {
		test(`wherever ${shell} meets the process limit on the way to a worker, that is named`, async (t) => {
			const world = new World(t);
			const engine = await startEngine(world, "docker");
			let limit = 1;
			for (; ; limit++) {
				engine.add({ name: `dev${limit}`, guest: createLimitedGuest(world, shell, limit) });
				const { stdout } = await world.run(controller, ["doctor", `docker:dev${limit}`]);
				if (stdout.includes("the worker greeted after")) break;
				assert.match(stdout, /has reached its limit on processes.*docker update --pids-limit/s);
				assert.ok(limit < 20, "the worker needs too many processes");
			}
			assert.ok(limit > 1, "the limit had no effect");
		});
	}

	test("at the process limit calls are refused with the cause, and work again after", async (t) => {
		const world = new World(t);
		const guest = createLimitedGuest(world, "sh", 100);
		(await startEngine(world, "docker")).add({ name: "dev", guest });
		const pi = await world.startPi({ args: ["--sbx", "docker:dev"] });
		await checkProcessLimit(await pi.ready("docker:dev (files not shared)"), {
			folder: guest.home,
			processes: guest.processes,
			lower: () => guest.setLimit(1),
			raise: () => guest.setLimit(100),
			setProfile: (text) => writeFiles(guest.home, { ".profile": text }),
		});
	});
});
