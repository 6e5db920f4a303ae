/** Marks each call that ran on the host, with a session entry that the model does not see. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { TruncatedText } from "@earendil-works/pi-tui";
import { visible } from "../text.ts";

const ENTRY_TYPE = "pi-sbx-host-call";
const FORMAT_VERSION = 1;
/** How much of the command or path is kept. It only has to tell sibling calls apart. */
const SUBJECT_CHARACTERS = 200;

export function markHostCall(pi: ExtensionAPI, tool: string, input: Record<string, unknown>): void {
	const whole = String(input.command ?? input.path ?? ".");
	const subject = whole.length > SUBJECT_CHARACTERS ? `${whole.slice(0, SUBJECT_CHARACTERS)}…` : whole;
	pi.appendEntry(ENTRY_TYPE, { version: FORMAT_VERSION, tool, subject });
}

export function showHostCalls(pi: ExtensionAPI): void {
	pi.registerEntryRenderer<{ tool?: unknown; subject?: unknown }>(ENTRY_TYPE, ({ data }, _options, theme) => {
		const call = visible(`${data?.tool} ${data?.subject}`.slice(0, 2 * SUBJECT_CHARACTERS));
		return new TruncatedText(`${theme.fg("warning", "Ran on the host:")} ${theme.fg("muted", call)}`, 1, 0);
	});
}
