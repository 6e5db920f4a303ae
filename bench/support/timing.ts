export type Work = () => unknown;

const WARM_UPS = 3;

export async function timed(work: Work): Promise<number> {
	const started = performance.now();
	await work();
	return performance.now() - started;
}

/** The samples of each contender. They take turns at going first, so that drift favours none. */
export async function turnAbout<T>(rounds: number, ...contenders: (() => Promise<T>)[]): Promise<T[][]> {
	const samples = contenders.map((): T[] => []);
	for (let round = -WARM_UPS; round < rounds; round++) {
		for (let turn = 0; turn < contenders.length; turn++) {
			const index = (round + WARM_UPS + turn) % contenders.length;
			const sample = await contenders[index]();
			if (round >= 0) samples[index].push(sample);
		}
	}
	return samples;
}
