// pi-sbx asks whichever clients are installed. None may reach the machine's own engine, cluster or hosts.
import { join } from "node:path";
import { writeFiles } from "./files.ts";
import { lookUp } from "./host.ts";

export const shellWord = (text: string) => `'${text.replaceAll("'", "'\\''")}'`;

/** For a real sbx, which may need the user's own values of these. */
export const UNCONFINED = { DOCKER_HOST: undefined, DOCKER_CONFIG: undefined, XDG_RUNTIME_DIR: undefined };

/** A kubeconfig with a context for each server. The first is current. */
export function kubeconfig(servers: Record<string, string>): string {
	const names = Object.keys(servers);
	return JSON.stringify({
		apiVersion: "v1",
		kind: "Config",
		"current-context": names[0],
		clusters: names.map((name) => ({ name, cluster: { server: servers[name] } })),
		contexts: names.map((name) => ({ name, context: { cluster: name, namespace: "mine" } })),
	});
}

/** Points every client into `folder`, where nothing answers until a test starts a server. Returns the variables. */
export function confineClients(folder: string, bin: string): NodeJS.ProcessEnv {
	writeFiles(folder, {
		kubeconfig: kubeconfig({ nowhere: "http://127.0.0.1:0" }),
		ssh_config: "ProxyCommand false\n",
	});
	// ssh finds its configuration by the password file, not by HOME.
	const ssh = lookUp("ssh");
	const config = shellWord(join(folder, "ssh_config"));
	if (ssh) writeFiles(bin, { ssh: `#!/bin/sh\nexec ${shellWord(ssh)} -F ${config} "$@"\n` });
	return {
		DOCKER_HOST: `unix://${join(folder, "docker.sock")}`,
		DOCKER_CONFIG: join(folder, "docker"),
		CONTAINER_HOST: `unix://${join(folder, "podman.sock")}`,
		KUBECONFIG: join(folder, "kubeconfig"),
		XDG_RUNTIME_DIR: folder,
	};
}
