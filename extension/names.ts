/** Sandboxes' names, as far as they must be understood with no controller at hand. */

export const MAX_NAME_LENGTH = 4096;

export function meansHost(word: string): boolean {
	return word === "off" || word === "host";
}

/** Refuses plain nonsense. The controller checks a name fully. */
export function isSandboxName(text: unknown): text is string {
	return (
		typeof text === "string" && text.length <= MAX_NAME_LENGTH && /^[\w.+][\w.+-]*(:\P{Cc}+)?$/u.test(text)
	);
}

export function isBuiltIn(which: string | undefined): boolean {
	return which === "local" || which === "local:";
}

export function sameSandbox(a: string | undefined, b: string | undefined): boolean {
	const full = (which?: string): string | undefined =>
		isBuiltIn(which) ? "local" : which === undefined || which.includes(":") ? which : `sbx:${which}`;
	return full(a) === full(b);
}
