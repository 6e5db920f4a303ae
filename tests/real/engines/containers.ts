// Containers of the engines that scripts/test-engines has started.
import { succeed, type World } from "../../support/index.ts";
import { enter, IMAGE, type Image, nameIn } from "./inside.ts";

export interface Engine {
	client: "docker" | "podman";
	/** What leads the client to it. */
	env: NodeJS.ProcessEnv;
	/** Who the tests' own user is in its containers. */
	user: string;
}

export const ROOTFUL: Record<string, Engine> = {
	docker: { client: "docker", env: { DOCKER_HOST: "unix:///run/docker.sock" }, user: "agent" },
	podman: { client: "podman", env: { CONTAINER_HOST: "unix:///run/podman.sock" }, user: "agent" },
};

export const ENGINES: Record<string, Engine> = {
	...ROOTFUL,
	"rootless docker": {
		client: "docker",
		env: { DOCKER_HOST: "unix:///run/user/1000/docker.sock" },
		user: "root",
	},
	"rootless podman": {
		client: "podman",
		env: {
			CONTAINER_HOST: undefined,
			XDG_DATA_HOME: "/var/lib/agent/.local/share",
			XDG_RUNTIME_DIR: "/run/user/1000",
		},
		user: "root",
	},
};

export interface ContainerOptions extends Image {
	name?: string;
	/** Where it has the workspace. Default: the host's path. */
	cwd?: string;
	/** More options of `run`. */
	options?: string[];
	command?: string[];
}

/** Points the world's client at the engine. The containers go with the world. */
export function useEngine(world: World, { client, env, user }: Engine) {
	Object.assign(world.env, env, { PODMAN_IGNORE_CGROUPSV1_WARNING: "1" });
	// Without the world's mark, or a Podman with no daemon would make the container one of Pi's processes.
	const run = (...args: string[]) =>
		succeed(client, args, { env: { ...world.env, SBX_STAND_IN_DIR: undefined } });

	async function create({ cwd = world.workspace, env = {}, options = [], ...more }: ContainerOptions = {}) {
		const id = nameIn(world, more.name);
		world.onClose(() => run("rm", "--force", id));
		await run(
			"create",
			...["--name", id, "--init", "--network=none", "--stop-timeout=0", `--volume=${world.workspace}:${cwd}`],
			// So that root obeys permissions as the host's user does.
			...[`--user=${user}`, "--cap-drop=DAC_OVERRIDE"],
			...Object.entries(env).map(([name, value]) => `--env=${name}=${value}`),
			...[...options, IMAGE, ...(more.command ?? [])],
		);
		return { id, name: `${client}:${id}`, cwd, folder: world.workspace };
	}

	async function start(options: ContainerOptions = {}) {
		const container = await create(options);
		await run("start", container.id);
		return { ...container, ...enter(world, [client, "exec", "-i", container.id], options) };
	}
	return { run, create, start };
}
