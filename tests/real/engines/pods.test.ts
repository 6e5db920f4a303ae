// Pods that are not running, or are short of something: the cause is named, and the advice works.
import assert from "node:assert/strict";
import { test } from "node:test";
import { assertDoctor } from "../../kinds/doctor.ts";
import { controller, until, World } from "../../support/index.ts";
import { advised, assertWorks, GREEDY, largeEdit, MEMORY_MIB, runOutOfMemory } from "./advice.ts";
import { nameIn } from "./inside.ts";
import { DEVELOPER, useCluster } from "./pods.ts";

const withMemory = (mebibytes: number) => ({ resources: { limits: { memory: `${mebibytes}Mi` } } });

test("k8s: a pod that is not running", async (t) => {
	const world = new World(t);
	const cluster = useCluster(world);
	const once = { restartPolicy: "Never" };
	const cases = [
		[
			{ name: "gated", spec: { nodeName: undefined, schedulingGates: [{ name: "gate" }] } },
			"SchedulingGated",
		],
		[{ name: "imageless", container: { image: "localhost/missing:1" } }, "ErrImageNeverPull"],
		[{ name: "failing", spec: once, container: { command: ["false"] } }, "Failed"],
		[{ name: "greedy", spec: once, container: { command: GREEDY, ...withMemory(MEMORY_MIB) } }, "Failed"],
	] as const;
	const [gated, imageless, failing, greedy] = await Promise.all(
		cases.map(async ([options, status]) => {
			const { id, name } = await cluster.create(options);
			await cluster.untilStatus(id, status);
			return name;
		}),
	);
	await assertDoctor(world, gated, 1, /is not running \(Pending, SchedulingGated\)/);
	await assertDoctor(world, failing, 1, /has exited with code 1/);
	await assertDoctor(
		world,
		greedy,
		1,
		new RegExp(`ran out of memory at its limit of ${MEMORY_MIB}Mi.*limits.memory`, "s"),
	);
	const message = await assertDoctor(world, imageless, 1, /\(Pending, ErrImageNeverPull\).*\| .*missing:1/s);
	assert.match(await cluster.run(...advised(message, "kubectl describe").slice(1)), /ErrImageNeverPull/);
});

test("k8s: a read-only pod", async (t) => {
	const world = new World(t);
	const cluster = useCluster(world);
	const container = { securityContext: { readOnlyRootFilesystem: true } };
	const [refused, fixed] = await Promise.all([
		cluster.start({ name: "refused", container }),
		cluster.start({ name: "fixed", container, emptyDir: "/tmp" }),
	]);
	await assertDoctor(world, refused.name, 1, /has no folder.*`emptyDir` volume at \/tmp/s);
	await assertWorks(world, fixed.name);
});

test("k8s: a worker that is killed at the memory limit", async (t) => {
	const world = new World(t);
	const cluster = useCluster(world);
	const pi = await world.startPi();
	const piWith = async (mebibytes: number) => {
		const { name } = await cluster.start({ name: `with-${mebibytes}`, container: withMemory(mebibytes) });
		await pi.command(`/sbx ${name}`);
		return pi.ready(`${name} (files not shared)`);
	};
	const killed = new RegExp(`worker was killed.*memory limit of ${MEMORY_MIB}Mi.*resources.limits.memory`);
	assert.match(await runOutOfMemory(world, await piWith(MEMORY_MIB)), killed);
	assert.match((await (await piWith(1024)).call(...largeEdit(world))).text, /^Successfully replaced/);
});

test("k8s: the role that the refusal asks for is enough", async (t) => {
	const world = new World(t);
	const cluster = useCluster(world);
	const { name } = await cluster.start();
	world.env.KUBECONFIG = DEVELOPER;
	const refusal = /Your role needs `get` on pods, and `get` and `create` on pods\/exec/;
	const grant = async (verbs: string, resource: string) => {
		const role = nameIn(world, resource.replace("/", "-"));
		await cluster.run("create", "role", role, `--verb=${verbs}`, `--resource=${resource}`);
		await cluster.run("create", "rolebinding", role, `--role=${role}`, "--user=developer");
	};
	const doctor = () => world.run(controller, ["doctor", name]);

	await assertDoctor(world, name, 1, refusal);
	await grant("get", "pods");
	await until(async () => /Could not start a worker/.test((await doctor()).stdout));
	await assertDoctor(world, name, 1, refusal);
	await grant("get,create", "pods/exec");
	await until(async () => (await doctor()).code === 0);
});
