/** Makes Pi's drawing of a call safe, where it trusts the file or the result. */

import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { TObject } from "typebox";

type Definition = ToolDefinition<TObject>;

/** Pi's edit reads the host's file to draw a call. */
export function withoutPreview({ renderCall }: Definition): Partial<Definition> {
	return {
		renderCall:
			renderCall &&
			((input, theme, context) => renderCall(input, theme, { ...context, argsComplete: false })),
	};
}

/** Pi's edit and write print their results raw. */
export function withInertResult({ renderResult }: Definition): Partial<Definition> {
	const inert = (text: string): string => text.replace(/[^\P{Cc}\n\t]/gu, "");
	return {
		renderResult:
			renderResult &&
			((result, ...rest) => {
				const content = result.content.map((part) =>
					part.type === "text" ? { ...part, text: inert(part.text) } : part,
				);
				const details = result.details as { diff?: unknown } | undefined;
				const shown = typeof details?.diff === "string" ? { ...details, diff: inert(details.diff) } : details;
				return renderResult({ ...result, content, details: shown }, ...rest);
			}),
	};
}
