// What the soak run looks for, and what it has found.
export const CHECKS = [
	"torn file",
	"call run twice",
	"wrong result",
	"leftover process",
	"leftover temporary file",
	"memory growth",
	"descriptor growth",
] as const;

type Check = (typeof CHECKS)[number];

export class Findings {
	readonly faults = new Map<Check, string[]>(CHECKS.map((check) => [check, []]));
	readonly counts: Record<string, number> = {};

	expect(holds: boolean, check: Check, detail: string): void {
		if (!holds) this.faults.get(check).push(detail.slice(0, 400));
	}

	count(what: string, amount = 1): void {
		this.counts[what] = (this.counts[what] ?? 0) + amount;
	}
}
