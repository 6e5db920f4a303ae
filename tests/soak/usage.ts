// Memory and descriptors, and when they count as flat.
import { readdirSync } from "node:fs";
import { memoryOf } from "../support/processes.ts";
import type { Findings } from "./findings.ts";

/** Allocators keep some of what was freed, and a sample can catch a descriptor on its way out. */
const SLACK = { mib: 4, descriptors: 2 };

interface Sample {
	mib: number;
	descriptors: number;
}

export function usageOf(pid: number): Sample {
	return { mib: memoryOf(pid).now, descriptors: readdirSync(`/proc/${pid}/fd`).length };
}

/** Pi is this process. What it holds is told from garbage by a collection. */
export function usageOfPi(): Sample {
	globalThis.gc();
	globalThis.gc();
	const { heapUsed, external } = process.memoryUsage();
	return { ...usageOf(process.pid), mib: (heapUsed + external) / 2 ** 20 };
}

export class Usage {
	readonly #series = new Map<string, Sample[]>();

	record(name: string, sample: Sample): void {
		this.#series.set(name, [...(this.#series.get(name) ?? []), sample]);
	}

	/** Compares the medians of each series' second and last quarters. The first is its warm-up. */
	judge(findings: Findings): Record<string, object> {
		const table = {};
		for (const [name, samples] of this.#series) {
			const quarter = Math.ceil(samples.length / 4);
			const [early, late] = [samples.slice(quarter, 2 * quarter), samples.slice(-quarter)].map(median);
			const [mib, descriptors] = ["mib", "descriptors"].map((key) => `${early[key]} → ${late[key]}`);
			findings.expect(late.mib <= early.mib + SLACK.mib, "memory growth", `${name}: ${mib} MiB`);
			const isFlat = late.descriptors <= early.descriptors + SLACK.descriptors;
			findings.expect(isFlat, "descriptor growth", `${name}: ${descriptors}`);
			table[name] = { samples: samples.length, MiB: mib, descriptors };
		}
		return table;
	}
}

function median(samples: Sample[]): Sample {
	const middle = (key: keyof Sample) =>
		samples.map((sample) => sample[key]).sort((a, b) => a - b)[samples.length >> 1];
	return { mib: Number(middle("mib").toFixed(1)), descriptors: middle("descriptors") };
}
