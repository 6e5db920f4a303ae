// Pods of the cluster that scripts/test-engines has started.
import { succeed, until, type World } from "../../support/index.ts";
import { enter, IMAGE, type Image, nameIn } from "./inside.ts";

export const ADMIN = "/var/lib/cluster/admin.kubeconfig";
/** Of a user who has no role. */
export const DEVELOPER = "/var/lib/cluster/developer.kubeconfig";

export interface PodOptions extends Image {
	name?: string;
	/** A folder of the host, and where the pod has it. Default: the workspace, at the host's path. */
	folder?: string;
	cwd?: string;
	/** Where it has an `emptyDir`. */
	emptyDir?: string;
	/** More of the pod's `spec`, and of its container's. */
	spec?: object;
	container?: object;
}

/** Points the world's kubectl at the cluster. The pods go with the world. */
export function useCluster(world: World) {
	world.env.KUBECONFIG = ADMIN;
	const env = { ...world.env };
	const run = (...args: string[]) => succeed("kubectl", args, { env });

	async function create(options: PodOptions = {}) {
		const { folder = world.workspace, cwd = folder } = options;
		const id = nameIn(world, options.name);
		world.onClose(() => run("delete", "pod", id, "--ignore-not-found", "--wait=false"));
		const input = JSON.stringify(manifest(id, { ...options, folder, cwd }));
		await succeed("kubectl", ["create", "--filename=-"], { env, input });
		return { id, name: `k8s:default/${id}/main:${cwd}`, cwd, folder };
	}

	/** Waits until the container's status, as JSON, has this text. */
	const untilStatus = (id: string, text: string) =>
		until(
			async () => (await run("get", "pod", id, "--output=jsonpath={.status}")).includes(text),
			`${text} in the status of ${id}`,
		);

	async function start(options: PodOptions = {}) {
		const pod = await create(options);
		await run("wait", "--for=condition=Ready", `pod/${pod.id}`, "--timeout=-1s");
		return {
			...pod,
			hasHostsNetwork: true,
			...enter(world, ["kubectl", "exec", "-i", pod.id, "--"], options),
		};
	}
	return { run, create, start, untilStatus };
}

function manifest(name: string, { folder, cwd, emptyDir, env = {}, spec, container }: PodOptions) {
	const main = {
		name: "main",
		image: IMAGE,
		imagePullPolicy: "Never",
		env: Object.entries(env).map(([name, value]) => ({ name, value })),
		volumeMounts: [
			{ name: "work", mountPath: cwd },
			...(emptyDir ? [{ name: "empty", mountPath: emptyDir }] : []),
		],
		...container,
	};
	return {
		apiVersion: "v1",
		kind: "Pod",
		metadata: { name },
		spec: {
			nodeName: "node",
			hostNetwork: true,
			terminationGracePeriodSeconds: 1,
			securityContext: { runAsUser: process.getuid(), runAsGroup: process.getgid() },
			volumes: [
				{ name: "work", hostPath: { path: folder } },
				{ name: "empty", emptyDir: {} },
			],
			containers: [main],
			...spec,
		},
	};
}
