// OpenSSH's server on loopback. It is started for each connection, as by inetd, in a guest with users of its own.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { dirname, join } from "node:path";
import { GUEST_HOME, succeed, type World, which } from "../support/index.ts";
import type { SandboxOptions } from "../support/sandbox.ts";
import { createGuest, serve } from "./guests.ts";

export interface SshOptions extends SandboxOptions {
	/** A program of this machine, to be the user's login shell. */
	shell?: string;
	/** More of the user's ssh configuration, which comes first. */
	config?: string;
}

/** The world's ssh knows it as `far`, and logs in as `agent`. */
export async function startSshd(world: World, { shell = "bash", config = "", ...options }: SshOptions = {}) {
	const keys = world.folder("keys");
	for (const name of ["host", "user"]) {
		await succeed(which("ssh-keygen"), ["-q", "-t", "ed25519", "-N", "", "-f", join(keys, name)]);
	}
	const key = (name: string) => readFileSync(join(keys, name), "utf8");
	const sshd = which("sshd");
	// Newer servers look for their helpers where they were first installed.
	const helpers = Object.entries({ SshdSessionPath: "sshd-session", SshdAuthPath: "sshd-auth" })
		.map(([option, name]) => [option, join(prefix(sshd), "libexec", name)])
		.filter(([, path]) => existsSync(path));
	const variables = Object.entries({ PATH: "/usr/local/bin:/usr/bin:/bin", ...options.env });
	const settings = [
		"HostKey /etc/ssh/host_key",
		"AuthorizedKeysFile /etc/ssh/authorized_keys",
		"StrictModes no",
		"AcceptEnv *",
		"Banner /etc/ssh/banner",
		`SetEnv ${variables.map(([name, value]) => `${name}=${value}`).join(" ")}`,
		...helpers.map((helper) => helper.join(" ")),
	];
	const installs = [sshd, which(shell)].map(prefix).filter((path) => !["/", "/usr"].includes(path));
	const guest = createGuest(world, {
		...options,
		mounts: installs.map((host) => ({ host, readOnly: true })),
		files: {
			"/etc/passwd": `agent:x:1000:1000::${GUEST_HOME}:${which(shell)}\n`,
			"/etc/ssh/sshd_config": `${settings.join("\n")}\n`,
			"/etc/ssh/host_key": { content: key("host"), mode: 0o600 },
			"/etc/ssh/authorized_keys": key("user.pub"),
			"/etc/ssh/banner": "Authorized use only.\n",
			...options.files,
		},
	});

	const logins = { count: 0, bytes: 0, log: "" };
	const server = createServer((socket) => {
		logins.count++;
		const child = guest.exec([sshd, "-i", "-e", "-f", "/etc/ssh/sshd_config"]);
		child.stderr.on("data", (text) => {
			logins.log += text;
		});
		socket.on("data", (chunk) => {
			logins.bytes += chunk.length;
		});
		socket.setNoDelay().pipe(child.stdin);
		child.stdout.pipe(socket);
		socket.on("close", () => child.stdin.end());
	});
	const { port, cut } = await serve(world, server);
	const knownHosts = join(keys, "known_hosts");
	writeFileSync(knownHosts, `[127.0.0.1]:${port} ${key("host.pub")}`);
	const client = [
		config,
		"Host far",
		"HostName 127.0.0.1",
		`Port ${port}`,
		"User agent",
		`IdentityFile ${join(keys, "user")}`,
		"IdentitiesOnly yes",
		`UserKnownHostsFile ${knownHosts}`,
		"GlobalKnownHostsFile /dev/null",
		"Host * !far",
		"ProxyCommand false",
	];
	writeFileSync(join(world.folder("clients"), "ssh_config"), `${client.join("\n")}\n`);
	return { guest, cut, logins, knownHosts, port, userKey: join(keys, "user") };
}

/** The folder that a program was installed in, with its libraries. */
const prefix = (program: string) => dirname(dirname(program));
