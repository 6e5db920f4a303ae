// Checks the parameters of `/codex` requests against the protocol's bounds.

export const INVALID_ENVELOPE = -32600;
export const NO_SUCH_METHOD = -32601;
export const INVALID_PARAMETERS = -32602;
export const FAILURE = -32603;
export const NOT_INITIALISED = -32002;

/** A request that a correct client never sends. Any other error is the server's own failure. */
export class Violation extends Error {
	readonly code: number;

	constructor(message: string, code = INVALID_PARAMETERS) {
		super(message);
		this.code = code;
	}
}

export function demand(holds: unknown, message: string, code?: number): void {
	if (!holds) throw new Violation(message, code);
}

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
const isText = (value) => typeof value === "string" && !value.includes("\0");
const isFlag = (value) => typeof (value ?? false) === "boolean";
const bytesWithEnds = (texts: string[]) => texts.reduce((sum, text) => sum + Buffer.byteLength(text) + 1, 0);

export function nameIn(params, key: string): string {
	const name = params[key];
	demand(isText(name) && name !== "" && Buffer.byteLength(name) <= 256, `${key} must have 1 to 256 bytes`);
	return name;
}

export function chunkIn({ chunk }): Buffer {
	demand(typeof chunk === "string", "chunk must be a string");
	const bytes = Buffer.from(chunk, "base64");
	demand(bytes.toString("base64") === chunk, "chunk must be canonical base64");
	demand(bytes.length <= 32 * 1024, "chunk is over 32 KiB");
	return bytes;
}

export function checkStart(params): void {
	const { argv, envPolicy, sandbox } = params;
	nameIn(params, "processId");
	demand(Array.isArray(argv) && argv[0] && argv.every(isText), "argv must be strings, and name a program");
	demand(argv.length <= 1024 && bytesWithEnds(argv) <= 65_536, "argv is too long");
	pathOf(params.cwd);
	checkVariables(params.env, "env");
	demand(params.tty === false, "tty must be false");
	demand(isFlag(params.pipeStdin), "pipeStdin must be a boolean");
	// The protocol has `arg0`, but these machines do not.
	for (const key of ["arg0", "shellSnapshot", "managedNetwork", "networkProxy"]) {
		demand(params[key] == null, `${key} is not supported`);
	}
	demand(!params.enforceManagedNetwork, "enforceManagedNetwork is not supported");
	demand(sandbox == null || sandbox.permissions?.type === "disabled", "sandbox must be disabled");
	if (envPolicy != null) checkPolicy(envPolicy);
}

export function pathOf(uri): string {
	const [, encoded] = (isText(uri) && uri.match(/^file:\/\/(?:localhost)?(\/[!-~]*)$/)) || [];
	demand(encoded && !/[?#]|%2f/i.test(encoded), `cwd must be a percent-encoded local file URI: ${uri}`);
	let path: string;
	try {
		path = decodeURIComponent(encoded);
	} catch {
		throw new Violation(`cwd has a malformed escape: ${uri}`);
	}
	demand(!/[\\\p{Cc}]/u.test(path), `cwd has a backslash or a control character: ${uri}`);
	demand(Buffer.byteLength(path) <= 4096, "cwd is too long");
	return path;
}

function checkVariables(variables, key: string): void {
	demand(isObject(variables), `${key} must be an object`);
	const entries = Object.entries<string>(variables);
	for (const [name, value] of entries) {
		demand(/^[A-Za-z_]\w*$/.test(name) && isText(value), `${key} has a bad entry: ${name}`);
	}
	demand(entries.length <= 128 && bytesWithEnds(entries.flat()) <= 32_768, `${key} is too large`);
}

function checkPolicy(policy): void {
	demand(["all", "core", "none"].includes(policy.inherit), "envPolicy.inherit must be all, core or none");
	for (const key of ["exclude", "includeOnly"]) {
		const globs = policy[key];
		demand(Array.isArray(globs) && globs.length <= 128, `envPolicy.${key} must list at most 128 patterns`);
		for (const glob of globs)
			demand(isText(glob) && glob.length <= 256, `envPolicy.${key} has a bad pattern`);
	}
	if (policy.set != null) checkVariables(policy.set, "envPolicy.set");
	demand(isFlag(policy.ignoreDefaultExcludes), "envPolicy.ignoreDefaultExcludes must be a boolean");
}
