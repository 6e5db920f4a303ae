// The shape of the tables' rows, and short ways to write them.
import type { Call } from "../support/index.ts";
import type { Tree } from "./twins.ts";

export interface Case extends Tree {
	/** Made in order. A function gets the workspace's path. */
	calls: Call[] | ((workspace: string) => Call[]);
}

export const read = (path: string, more = {}): Call => ["read", { path, ...more }];
export const write = (path: string, content = "new\n"): Call => ["write", { path, content }];
export const grep = (pattern: string, more = {}): Call => ["grep", { pattern, ...more }];
export const find = (pattern: string, more = {}): Call => ["find", { pattern, ...more }];
export const ls = (path?: string, more = {}): Call => ["ls", { path, ...more }];
export const bash = (command: string, more = {}): Call => ["bash", { command, ...more }];

export function edit(path: string, ...pairs: [string, string][]): Call {
	return ["edit", { path, edits: pairs.map(([oldText, newText]) => ({ oldText, newText })) }];
}

export const latin1 = (text: string) => Buffer.from(text, "latin1");
export const utf16 = (text: string) => Buffer.from(`\ufeff${text}`, "utf16le");

export function lines(count: number, line = (number: number) => `line ${number}`): string {
	return Array.from({ length: count }, (_, index) => `${line(index + 1)}\n`).join("");
}

/** Files with these names and the same content. */
export function named(names: string[], content = "hit\n") {
	return Object.fromEntries(names.map((name) => [name, content]));
}
