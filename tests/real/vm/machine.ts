// A Linux virtual machine in QEMU's software emulation, with real virtiofs mounts. It needs no root.
// Its only network is ssh from the host's loopback. scripts/lib/vm.sh builds its parts.
import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, existsSync, mkdtempSync, openSync, readFileSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { removeTree, writeFiles } from "../../support/files.ts";
import { hostPath, toolsDir, which } from "../../support/host.ts";
import { run, until } from "../../support/index.ts";
import { freePort } from "../../support/ports.ts";
import { AS_CHILD, AS_GUEST_USER, programIn } from "../debian.ts";

/** virtiofsd's policies: names and attributes are kept for a second, for a day, or not at all. */
export const CACHES = ["auto", "always", "never"] as const;
export type Cache = (typeof CACHES)[number];

const HOST_PARTS = join(toolsDir, "vm-host");
const GUEST_PARTS = join(toolsDir, "vm-guest");
const BOOT_MS = 300_000;

export const debianProgram = (path: string, ...args: string[]) => programIn(HOST_PARTS, path, ...args);

export class Machine {
	readonly #folder = realpathSync(mkdtempSync(join(tmpdir(), "pi-sbx-vm-")));
	readonly #children = new Map<string, ChildProcess>();
	/** The command line that runs the shell line after it as the guest's root. */
	ssh: string[] = [];

	/** The host's folder that the guest has as /shares/CACHE. */
	share(cache: Cache | "boot"): string {
		return join(this.#folder, cache);
	}

	async start(): Promise<void> {
		if (!existsSync(GUEST_PARTS)) throw new Error(`${GUEST_PARTS} is missing. scripts/test builds it.`);
		writeFiles(this.share("boot"), { shares: `${CACHES.join("\n")}\n` });
		copyFileSync(join(import.meta.dirname, "init"), join(this.share("boot"), "init"));
		const key = join(this.share("boot"), "key");
		execFileSync(which("ssh-keygen"), ["-q", "-t", "ed25519", "-N", "", "-f", key]);
		const devices = await Promise.all([...CACHES, "boot" as const].map((name) => this.#serveFiles(name)));
		const port = await freePort();
		this.#boot(devices.flat(), port);
		await this.#connect(key, port);
	}

	/** Runs a script as root, and returns its output. It has to succeed. */
	sh(script: string, input?: string | Uint8Array): string {
		return execFileSync(this.ssh[0], [...this.ssh.slice(1), `set -e; ${script}`], {
			input,
			encoding: "utf8",
		});
	}

	/** The requests that the work makes to the share with no cache, but for those that have no reply. */
	async requestsFor(work: () => unknown): Promise<string[]> {
		const requests = () => {
			// A closed file is released after the answer, but before a later request.
			this.sh("stat -f /shares/never");
			const log = readFileSync(join(this.#folder, "never.log"), "utf8");
			return log.match(/(?<=Received request: opcode=)(?!\w*Forget|Statfs)\w+/g) ?? [];
		};
		const earlier = requests().length;
		await work();
		return requests().slice(earlier);
	}

	signalFileServer(cache: Cache, signal: NodeJS.Signals): void {
		this.#children.get(cache)?.kill(signal);
	}

	async stop(): Promise<void> {
		for (const child of [...this.#children.values()].reverse()) {
			if (child.kill("SIGKILL")) await once(child, "exit");
		}
		removeTree(this.#folder);
	}

	/** Returns QEMU's arguments for the share. */
	async #serveFiles(name: Cache | "boot"): Promise<string[]> {
		const socket = join(this.#folder, `${name}.sock`);
		writeFiles(this.#folder, { [`${name}/`]: "" });
		this.#spawn(
			name,
			debianProgram(
				"usr/libexec/virtiofsd",
				...["--socket-path", socket, "--shared-dir", this.share(name), "--sandbox", "none", "--xattr"],
				...["--cache", name === "boot" ? "auto" : name, "--log-level", name === "never" ? "debug" : "warn"],
			),
			{ wrapper: AS_GUEST_USER },
		);
		await until(
			() => existsSync(socket),
			() => `virtiofsd: ${this.#log(name)}`,
		);
		const device = `vhost-user-fs-pci,chardev=${name},tag=${name},vectors=0`;
		return ["-chardev", `socket,id=${name},path=${socket}`, "-device", device];
	}

	#boot(devices: string[], port: number): void {
		const command = debianProgram(
			"usr/bin/qemu-system-x86_64",
			...["-L", join(HOST_PARTS, "usr/share/qemu"), "-L", join(HOST_PARTS, "usr/share/seabios")],
			...["-accel", "tcg", "-cpu", "Nehalem", "-smp", "2", "-m", "1G"],
			...["-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"],
			// The file servers read and write the guest's memory.
			...["-object", "memory-backend-memfd,id=ram,size=1G,share=on", "-machine", "q35,memory-backend=ram"],
			...["-kernel", join(GUEST_PARTS, "vmlinuz"), "-initrd", join(GUEST_PARTS, "initrd")],
			// With message-signalled interrupts, QEMU 10.0 can fail an assertion while it boots. So the guest uses
			// none, and no device has a table for them.
			...["-append", "console=ttyS0 quiet panic=-1 mitigations=off pci=nomsi"],
			...["-drive", `file=${join(GUEST_PARTS, "disk.img")},format=raw,if=virtio,snapshot=on`],
			...["-global", "virtio-blk-pci.vectors=0"],
			...["-netdev", `user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:${port}-:22`],
			...["-device", "virtio-net-pci,netdev=net,romfile=,vectors=0", ...devices],
		);
		this.#spawn("qemu", command, {
			env: { QEMU_MODULE_DIR: join(HOST_PARTS, "usr/lib/x86_64-linux-gnu/qemu") },
		});
	}

	/** Opens one connection that all commands share, since a key exchange is slow in emulation. */
	async #connect(key: string, port: number): Promise<void> {
		const options = [
			"BatchMode=yes",
			"IdentitiesOnly=yes",
			"IdentityAgent=none",
			"StrictHostKeyChecking=no",
			"UserKnownHostsFile=/dev/null",
			"LogLevel=ERROR",
			"KexAlgorithms=curve25519-sha256",
			"ConnectTimeout=10",
			`ControlPath=${join(this.#folder, "ssh.sock")}`,
		].map((option) => `-o${option}`);
		const client = [which("ssh"), "-F", "/dev/null", "-T", "-p", String(port), "-i", key, ...options];
		this.ssh = [...client, "root@127.0.0.1"];
		const isUp = async () => {
			const { exitCode, signalCode } = this.#children.get("qemu");
			if ((exitCode ?? signalCode) !== null) throw new Error(`QEMU ended: ${this.#log("qemu")}`);
			return (await run(client[0], [...this.ssh.slice(1), "true"])).code === 0;
		};
		await until(isUp, () => `the guest to boot: ${this.#log("qemu")}`, BOOT_MS);
		this.#spawn("ssh", [client[0], [...client.slice(1), "-M", "-N", "root@127.0.0.1"]]);
		await until(() => existsSync(join(this.#folder, "ssh.sock")));
	}

	#spawn(name: string, [program, args]: [string, string[]], { env = {}, wrapper = [] } = {}): void {
		const log = openSync(join(this.#folder, `${name}.log`), "a");
		const [first, ...rest] = [...wrapper, ...AS_CHILD, program, ...args];
		const child = spawn(first, rest, {
			env: { PATH: hostPath, TMPDIR: this.#folder, ...env },
			stdio: ["ignore", log, log],
		});
		this.#children.set(name, child);
	}

	#log(name: string): string {
		return readFileSync(join(this.#folder, `${name}.log`), "utf8").slice(-2000);
	}
}
