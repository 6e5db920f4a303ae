// The machine's processes, from Linux's /proc.
import { readdirSync, readFileSync } from "node:fs";

export interface Process {
	/** As the host sees it. */
	pid: number;
	parent: number;
	/** The arguments, joined by spaces. */
	command: string;
	zombie: boolean;
}

export function allProcesses(): Process[] {
	return readdirSync("/proc").flatMap((name) => {
		if (!/^\d+$/.test(name)) return [];
		try {
			const stat = readFileSync(`/proc/${name}/stat`, "utf8");
			const [state, parent] = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
			const command = readFileSync(`/proc/${name}/cmdline`, "utf8").replaceAll("\0", " ").trimEnd();
			return [{ pid: Number(name), parent: Number(parent), command, zombie: state === "Z" }];
		} catch {
			return [];
		}
	});
}

export function descendants(pid: number, all = allProcesses()): Process[] {
	return all
		.filter(({ parent }) => parent === pid)
		.flatMap((child) => [child, ...descendants(child.pid, all)]);
}

export function hasVariable(pid: number, assignment: string): boolean {
	try {
		return readFileSync(`/proc/${pid}/environ`, "utf8").split("\0").includes(assignment);
	} catch {
		return false;
	}
}

/** Signals a process that may be gone already. A negative id names a group. */
export function signal(pid: number, name: NodeJS.Signals = "SIGKILL"): void {
	try {
		process.kill(pid, name);
	} catch {}
}

/** A process's resident memory in MiB: now, and the most that it has had. */
export function memoryOf(pid: number): { now: number; peak: number } {
	const status = readFileSync(`/proc/${pid}/status`, "utf8");
	const field = (name: string) => Number(new RegExp(`^${name}:\\s*(\\d+)`, "m").exec(status)?.[1]) / 1024;
	return { now: field("VmRSS"), peak: field("VmHWM") };
}
