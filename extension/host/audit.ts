/** The record of all that ran on the host or was refused there: one JSON object a line. */

import { createHash } from "node:crypto";
import {
	closeSync,
	constants,
	fchmodSync,
	fstatSync,
	mkdirSync,
	openSync,
	readSync,
	writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { type ExtensionContext, getAgentDir } from "@earendil-works/pi-coding-agent";
import { messageOf } from "../text.ts";

const FORMAT_VERSION = 1;
const MAX_TEXT_LENGTH = 16_384;

/** `allowed` and `unasked` are for another extension's delegation tool, with the user's consent and without. */
export type Decision = "approved" | "denied" | "blocked" | "cancelled" | "host-mode" | "allowed" | "unasked";

export type AuditRecord =
	| { event: "host-mode"; on: boolean; source: string }
	| { event: "call"; tool: string; input: unknown; decision: Decision };

/** Appends a record. Throws if it cannot be written. */
export function audit(context: Pick<ExtensionContext, "cwd" | "sessionManager">, record: AuditRecord): void {
	const path = join(getAgentDir(), "pi-sbx", "audit.jsonl");
	const heading = {
		version: FORMAT_VERSION,
		time: new Date().toISOString(),
		session: context.sessionManager.getSessionId(),
		cwd: context.cwd,
	};
	try {
		mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
		const file = openSync(
			path,
			constants.O_RDWR | constants.O_APPEND | constants.O_CREAT | constants.O_NOFOLLOW,
			0o600,
		);
		try {
			fchmodSync(file, 0o600);
			writeFileSync(
				file,
				`${isTorn(file) ? "\n" : ""}${JSON.stringify({ ...heading, ...record }, abridge)}\n`,
			);
		} finally {
			closeSync(file);
		}
	} catch (error) {
		throw new Error(
			`The audit log cannot be written (${messageOf(error)}). Make ${path} a file that you can write.`,
		);
	}
}

/** Whether the last line is unfinished. A crash or a full disk can leave it so. */
function isTorn(file: number): boolean {
	const { size } = fstatSync(file);
	const last = Buffer.alloc(1);
	return size > 0 && readSync(file, last, 0, 1, size - 1) === 1 && last.toString() !== "\n";
}

function abridge(_key: string, value: unknown): unknown {
	if (typeof value !== "string" || value.length <= MAX_TEXT_LENGTH) return value;
	const sha256 = createHash("sha256").update(value).digest("hex");
	return { start: value.slice(0, MAX_TEXT_LENGTH), bytes: Buffer.byteLength(value), sha256 };
}
