// One sandbox of each kind, for the tests that every kind must pass.
import { signal, type World, which } from "../support/index.ts";
import type { Process } from "../support/processes.ts";
import type { Sandbox, SandboxOptions } from "../support/sandbox.ts";
import { startCluster } from "./cluster.ts";
import { startEngine } from "./engine.ts";
import { startExternal } from "./external/index.ts";
import { createGuest } from "./guests.ts";
import { LISTENER_CWD, prepareListener } from "./listener.ts";
import { startSshd } from "./sshd.ts";

export interface Subject {
	/** As `--sbx` takes it. */
	name: string;
	/** The working directory, as the sandbox has it. */
	cwd: string;
	/** Where the test finds that folder. It is the workspace if files are shared. */
	folder: string;
	/** None for the kind that has no image. */
	guest?: Pick<Sandbox, "write">;
	/** Its `localhost` is then that of the tests. */
	hasHostsNetwork?: boolean;
	/** What runs inside for Pi's sake. */
	processes(): Process[];
	/** Breaks the channel, with no word to either end. */
	cut(): void;
}

/** What a shell or an option parser would trip over. */
export const ODD_NAME = `-a b'c"d$(e);f`;

export function withoutPodman(): string | false {
	try {
		return !which("podman");
	} catch {
		return "podman is not installed, and conda-forge was not at hand";
	}
}

const inGuest = (guest: Sandbox, cwd: string) => ({
	guest,
	cwd,
	folder: guest.hostPath(cwd),
	processes: () => guest.processes(),
});
const withFolder = (image: SandboxOptions, cwd: string) => ({
	...image,
	files: { [`${cwd}/`]: "", ...image.files },
});
const killAll = (processes: Process[]) => {
	for (const { pid } of processes) signal(pid);
};

const container = (client: "docker" | "podman") => async (world: World, image: SandboxOptions) => {
	const cwd = `/workspaces/${ODD_NAME}`;
	const guest = createGuest(world, { ...image, mounts: [{ host: world.workspace, guest: cwd }] });
	const { add, cut } = await startEngine(world, client);
	add({ name: "dev", guest });
	return { ...inGuest(guest, cwd), name: `${client}:dev`, folder: world.workspace, cut };
};

export const KINDS: Record<string, (world: World, image: SandboxOptions) => Promise<Subject>> = {
	async sbx(world, image) {
		const guest = world.sbx.create(image);
		const cut = () => signal(world.sbx.invocations("exec").at(-1).pid);
		return { ...inGuest(guest, world.workspace), name: guest.name, folder: world.workspace, cut };
	},
	async local(world) {
		// Of the world's processes, those that the controller did not start itself.
		const processes = () => {
			const all = world.processes();
			const outside = all.filter(({ parent }) => parent === process.pid).map(({ pid }) => pid);
			return all.filter(({ pid, parent }) => !outside.includes(pid) && !outside.includes(parent));
		};
		const cut = () => killAll(processes().filter(({ command }) => /^\S*bwrap /.test(command)));
		return { name: "local", cwd: world.workspace, folder: world.workspace, processes, cut };
	},
	docker: container("docker"),
	podman: container("podman"),
	async ssh(world, image) {
		const cwd = `/home/agent/${ODD_NAME}`;
		const { guest, cut } = await startSshd(world, withFolder(image, cwd));
		return { ...inGuest(guest, cwd), name: `ssh:agent@far:${ODD_NAME}`, cut };
	},
	async k8s(world, image) {
		const cwd = `/var/tmp/${ODD_NAME}`;
		const guest = createGuest(world, withFolder(image, cwd));
		const { cut } = await startCluster(world, [
			{ namespace: "team", name: "web", containers: { proxy: undefined, app: guest } },
		]);
		return { ...inGuest(guest, cwd), name: `k8s:team/web/app:${cwd}`, cut };
	},
	async unix(world, image) {
		const { guest, socket, listen } = prepareListener(world, image, ODD_NAME);
		await listen();
		const [listener] = guest.processes();
		const processes = () => guest.processes().filter(({ pid }) => pid !== listener.pid);
		const cut = () => killAll(processes().filter(({ parent }) => parent === listener.pid));
		return { ...inGuest(guest, LISTENER_CWD), name: `unix:${socket}`, processes, cut };
	},
	async external(world, image) {
		const cwd = `/mnt/${ODD_NAME}`;
		const mounts = [{ host: world.workspace, guest: cwd }];
		const { guest, server, url } = await startExternal(world, { ...image, mounts });
		return { ...inGuest(guest, cwd), name: url, folder: world.workspace, cut: server.cut };
	},
};
