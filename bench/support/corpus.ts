// The files that the benchmarks work on.
import { cpSync } from "node:fs";
import { join } from "node:path";
import { type Files, root } from "../../tests/support/index.ts";

export function line(index: number): string {
	return `const value${String(index).padStart(7, "0")} = compute(input, options); // ok\n`;
}

export function lines(count: number, from = 0): string {
	return Array.from({ length: count }, (_, index) => line(from + index)).join("");
}

export function text(bytes: number): string {
	return lines(Math.round(bytes / line(0).length));
}

/** Files of 2 KB in one folder, or in folders of `perFolder`. Every tenth has a `TODO`. */
export function sources(folder: string, count: number, perFolder = count): Files {
	const body = text(2000);
	const entry = (index: number): [string, string] => {
		const part = perFolder < count ? `part${Math.floor(index / perFolder)}/` : "";
		return [`${folder}/${part}file${index}.ts`, index % 10 === 0 ? `${body}// TODO\n` : body];
	};
	return Object.fromEntries(Array.from({ length: count }, (_, index) => entry(index)));
}

/** Copies this project's node_modules, less the linter's large binary. */
export function copyPackages(destination: string): void {
	const filter = (path: string): boolean => !/\/(@biomejs|\.cache|\.bin)$/.test(path);
	cpSync(join(root, "node_modules"), destination, { recursive: true, filter });
}
