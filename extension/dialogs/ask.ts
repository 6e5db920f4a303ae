/**
 * Dialogs that can widen access. An RPC client gets Pi's own; the terminal gets one that typing cannot
 * answer.
 */

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import { ConsentDialog, type Question } from "./consent-dialog.ts";

export async function confirm(
	context: ExtensionContext,
	title: string,
	message: string,
	signal?: AbortSignal,
): Promise<boolean> {
	if (context.mode !== "tui") return (await context.ui.confirm(title, message, { signal })) === true;
	return (await askInTerminal(context, { title, message, options: ["No", "Yes"] }, signal)) === 1;
}

/** Returns the index of the chosen option. The first must allow nothing, since the terminal starts on it. */
export async function select(
	context: ExtensionContext,
	title: string,
	options: string[],
	signal?: AbortSignal,
	message?: string,
): Promise<number | undefined> {
	if (context.mode === "tui") return askInTerminal(context, { title, message, options }, signal);
	const text = message === undefined ? title : `${title}\n${message}`;
	const picked = options.indexOf((await context.ui.select(text, options, { signal })) ?? "");
	return picked < 0 ? undefined : picked;
}

function askInTerminal(
	{ ui }: ExtensionContext,
	question: Question,
	signal?: AbortSignal,
): Promise<number | undefined> {
	if (signal?.aborted) return Promise.resolve(undefined);
	// This promise replaces Pi's, which stays pending when a reload removes the dialog.
	return new Promise((resolve, reject) => {
		const blocked = { kind: "permission", message: question.title.split("\n", 1)[0] } as const;
		const create: Parameters<typeof ui.custom<void>>[0] = (tui, theme, _keys, close) => {
			const withdraw = (): void => dialog.dispose();
			const dialog = new ConsentDialog(tui, theme, question, ui.getEditorText(), (picked, typed) => {
				signal?.removeEventListener("abort", withdraw);
				close();
				if (typed !== undefined) ui.setEditorText(typed);
				resolve(picked);
			});
			signal?.addEventListener("abort", withdraw);
			return dialog;
		};
		ui.custom(create, { blocked }).catch(reject);
	});
}
