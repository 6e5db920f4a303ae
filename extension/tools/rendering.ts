/** Makes Pi's drawing of a call safe, where it trusts the file or the result. */

import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import type { TObject } from "typebox";

type Definition = ToolDefinition<TObject>;

/** Turns off edit's preview. Pi would read the host's file to draw it. */
export function withoutPreview({ renderCall }: Definition): Partial<Definition> {
	return {
		renderCall:
			renderCall &&
			((input, theme, context) => renderCall(input, theme, { ...context, argsComplete: false })),
	};
}

/** Removes control characters from a result. Pi's edit and write print theirs raw. */
export function withSanitizedResult({ renderResult }: Definition): Partial<Definition> {
	const sanitize = (text: string): string => text.replace(/[^\P{Cc}\n\t]/gu, "");
	return {
		renderResult:
			renderResult &&
			((result, ...rest) => {
				const content = result.content.map((part) =>
					part.type === "text" ? { ...part, text: sanitize(part.text) } : part,
				);
				const details = result.details as { diff?: unknown } | undefined;
				const shown =
					typeof details?.diff === "string" ? { ...details, diff: sanitize(details.diff) } : details;
				return renderResult({ ...result, content, details: shown }, ...rest);
			}),
	};
}
