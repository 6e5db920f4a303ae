// Statistics, and tables in Markdown.

export function percentile(values: number[], share: number): number {
	return values.toSorted((a, b) => a - b)[Math.ceil(share * values.length) - 1];
}

export function median(values: number[]): number {
	return percentile(values, 0.5);
}

/** To about three digits. */
export function figure(value: number): string {
	return value.toFixed(Math.abs(value) < 10 ? 2 : Math.abs(value) < 100 ? 1 : 0);
}

/** The median, and the 95th percentile in brackets. */
export function spread(values: number[]): string {
	return `${figure(median(values))} (${figure(percentile(values, 0.95))})`;
}

export function against(value: number, most: number): string {
	return value <= most ? String(most) : `${most}, **missed**`;
}

/** Prints a heading, and returns a function that prints each row as it comes. */
export function table(title: string, columns: string[]): (...cells: (string | number)[]) => void {
	const row = (...cells: (string | number)[]): void => console.log(`| ${cells.join(" | ")} |`);
	console.log(`\n## ${title}\n`);
	row(...columns);
	row(...columns.map(() => "---"));
	return row;
}
