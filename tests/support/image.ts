// What a stand-in sandbox has inside: a folder of its own as the root, with the system bound into it.
import { execFileSync } from "node:child_process";
import { existsSync, lstatSync, readdirSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { type Files, writeFiles } from "./files.ts";
import { which } from "./host.ts";

export const GUEST_HOME = "/home/agent";
const PERSISTENT = "/etc/sandbox-persistent.sh";
const STANDARD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/** `full` has room for one page; a number is a size in bytes. Those two hide the files given for the folder. */
export type FolderKind = "writable" | "readOnly" | "noexec" | "full" | number;

/** An image with these `folders` cannot be sent a worker. */
export const NO_ROOM_FOR_A_WORKER: Record<string, FolderKind> = {
	[GUEST_HOME]: "readOnly",
	"/tmp": "noexec",
	"/var/tmp": "full",
	"/dev/shm": "noexec",
};

export interface ImageOptions {
	/** The host's /usr (the default), or only BusyBox and bash. */
	image?: "host" | "busybox";
	/** By guest path. Anywhere but in the host's part of /usr: /usr/local, /etc, /opt and home are free. */
	files?: Files;
	/** Host files or folders to show read-only, by guest path. */
	binds?: Record<string, string>;
	/** The image's variables. `undefined` removes one of the usual. */
	env?: Record<string, string | undefined>;
	/** Put in front of the image's PATH. /etc/profile drops them, as Debian's does. */
	path?: string[];
	/** By guest path. Home, /tmp, /var/tmp and /dev/shm are writable unless named here. */
	folders?: Record<string, FolderKind>;
}

const BASE_FILES: Files = {
	"/etc/passwd": `root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::${GUEST_HOME}:/bin/bash\n`,
	"/etc/group": "root:x:0:\nagent:x:1000:\n",
	"/etc/profile": `export PATH=${STANDARD_PATH}\nfor each in /etc/profile.d/*.sh; do [ -r "$each" ] && . "$each"; done\nunset each\n`,
	"/etc/profile.d/": "",
	"/usr/local/bin/": "",
	[PERSISTENT]: "",
};

/** Fills `rootfs`, and returns what bubblewrap and the keeper need to know. */
export function buildImage(rootfs: string, options: ImageOptions) {
	const system = options.image === "busybox" ? busyboxSystem() : hostSystem();
	const folders = {
		...Object.fromEntries([GUEST_HOME, "/tmp", "/var/tmp", "/dev/shm"].map((path) => [path, "writable"])),
		...options.folders,
	};
	writeFiles(rootfs, Object.fromEntries(Object.keys(folders).map((path) => [`${path}/`, ""])));
	writeFiles(rootfs, { ...BASE_FILES, ...system.files, ...options.files });

	const args = ["--bind", rootfs, "/", "--proc", "/proc", "--dev", "/dev"];
	for (const [guest, host] of Object.entries({ ...system.binds, ...options.binds })) {
		args.push("--ro-bind", host, guest);
	}
	args.push("--bind", join(rootfs, PERSISTENT), PERSISTENT);
	// A folder turns read-only last, once the workspace's mount point has been made in it.
	const lastArgs: string[] = [];
	for (const [path, kind] of Object.entries(folders)) {
		const size = kind === "full" ? 4096 : kind;
		if (typeof size === "number") args.push("--size", String(size), "--tmpfs", path);
		else args.push("--bind", join(rootfs, path), path);
		if (kind === "readOnly") lastArgs.push("--remount-ro", path);
	}

	const PATH = [...(options.path ?? []), STANDARD_PATH].join(":");
	const env = { HOME: GUEST_HOME, PATH, BASH_ENV: PERSISTENT, ...options.env };
	const noexec = Object.keys(folders).filter((path) => folders[path] === "noexec");
	return { args, lastArgs, env, noexec };
}

function hostSystem() {
	const files: Files = {};
	const binds: Record<string, string> = {};
	const usr = readdirSync("/usr").flatMap((name) => (name === "local" ? [] : [`/usr/${name}`]));
	for (const path of [...usr, "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"]) {
		if (!existsSync(path)) continue;
		if (lstatSync(path).isSymbolicLink()) files[path] = { link: readlinkSync(path) };
		else binds[path] = path;
	}
	return { files, binds };
}

function busyboxSystem() {
	const [busybox, bash] = [which("busybox"), which("bash")];
	const applets = execFileSync(busybox, ["--list"], { encoding: "utf8" }).trim().split("\n");
	const libraries = execFileSync("ldd", [bash], { encoding: "utf8" }).match(/\/\S+/g) ?? [];
	const files: Files = { "/usr/bin/env": { link: "/bin/busybox" } };
	for (const applet of applets) if (applet !== "busybox") files[`/bin/${applet}`] = { link: "busybox" };
	const binds = Object.fromEntries(libraries.map((path) => [path, path]));
	return { files, binds: { ...binds, "/bin/busybox": busybox, "/bin/bash": bash } };
}
