// The variables that a `process/start` gives its process.

const CORE = /^(PATH|SHELL|TMPDIR|TEMP|TMP|HOME|LANG|LC_ALL|LC_CTYPE|LOGNAME|USER)$/;
const NEVER_PASSED = [
	"CODEX_EXEC_SERVER_NOISE_AUTH_TOKEN",
	"NODE_REPL_AUTH_TOKEN",
	"OPENAI_FEDERATION_RULE_ID",
	"OPENAI_IDENTITY_TOKEN_FILE",
	"OPENAI_WORKLOAD_IDENTITY_CONTEXT",
];

export function environmentOf({ env, envPolicy }, defaults: object): Record<string, string> {
	const all = { ...(envPolicy && byPolicy(envPolicy, defaults)), ...env };
	return only(all, (name) => !NEVER_PASSED.includes(name));
}

function byPolicy({ inherit, exclude, includeOnly, set, ignoreDefaultExcludes }, defaults: object) {
	const dropped = ignoreDefaultExcludes ? exclude : [...exclude, "*key*", "*secret*", "*token*"];
	const isInherited = (name) => inherit === "all" || (inherit === "core" && CORE.test(name));
	const inherited = only(defaults, (name) => isInherited(name) && !matches(dropped, name));
	return only({ ...inherited, ...set }, (name) => includeOnly.length === 0 || matches(includeOnly, name));
}

function only(variables: object, isKept: (name: string) => boolean) {
	return Object.fromEntries(Object.entries(variables).filter(([name]) => isKept(name)));
}

function matches(globs: string[], name: string): boolean {
	const sourceOf = (glob) => glob.replace(/\W/g, (sign) => ({ "*": ".*", "?": "." })[sign] ?? `\\${sign}`);
	return globs.some((glob) => new RegExp(`^${sourceOf(glob)}$`, "i").test(name));
}
