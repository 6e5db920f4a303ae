/** The command line's flags, and the checks of the platform and of Pi's version. */

import { type ExtensionAPI, VERSION } from "@earendil-works/pi-coding-agent";
import { carried } from "./carried.ts";
import { type Parent, parseParent, sandboxCwdFor } from "./delegation/parent.ts";
import { messageOf, visible } from "./text.ts";

const OLDEST_PI = "1.6.1";
/** The longest that a Node timer can wait. */
const MAX_SECONDS = 2_147_483;

export interface Options {
	which?: string;
	sandboxCwd?: string;
	waitSeconds?: number;
	timeoutSeconds?: number;
	strict: boolean;
	copy: boolean;
	agent?: string;
	/** These three are of the Pi that has started this one as a subagent. */
	workspace?: string;
	parentCopy?: string;
	parentRole?: string;
	/** Why no sandbox can be used, whatever is selected. */
	startupError?: string;
}

export function registerFlags(pi: ExtensionAPI): void {
	const text = (name: string, description: string): void =>
		pi.registerFlag(name, { type: "string", description });
	text("sbx", "Where tools run: an sbx name, local, KIND:NAME, a server's URL, or off");
	text("sbx-cwd", "The working directory inside the sandbox");
	text("sbx-wait", "Hold the first prompt for up to this many seconds, until the sandbox is ready");
	text("sbx-timeout", "A default timeout for sandboxed commands, in seconds");
	text("sbx-agent", "The agent's role: build, plan, or one from subagents.json");
	text("sandbox-url", "An External Sandbox server, as with --sbx URL");
	text("sandbox-cwd", "The same as --sbx-cwd");
	text("sandbox-timeout", "The same as --sbx-timeout");
	pi.registerFlag("sbx-copy", {
		type: "boolean",
		description: "Work on a private copy, so that the project changes only with /sbx apply",
	});
	pi.registerFlag("sbx-strict", {
		type: "boolean",
		description: "Block host calls and every tool that is not sandboxed",
	});
}

/** Reads the flags. They have their values only once a session has started. */
export function readOptions(pi: ExtensionAPI, cwd: string): Options {
	let startupError = unsupported(process.platform, VERSION);
	const text = (name: string): string | undefined => {
		const value = pi.getFlag(name);
		return typeof value === "string" ? value : undefined;
	};
	const seconds = (name: string): number | undefined => {
		const value = text(name);
		if (value === undefined) return undefined;
		if (Number(value) > 0 && Number(value) <= MAX_SECONDS) return Number(value);
		startupError ??= `--${name} is "${visible(value)}". Start Pi again with a number of seconds above 0, such as --${name} 60.`;
		return undefined;
	};
	/** Of our flag and its twin from `external-sandbox-pi`, the one that was given. */
	const either = (own: string, twin: string): string => {
		if (text(twin) === undefined) return own;
		if (text(own) !== undefined)
			startupError ??= `--${own} and --${twin} set the same thing. Start Pi again with one of them.`;
		return twin;
	};
	// With its kind, a value that is no URL can mean neither another sandbox nor the host.
	const named = either("sbx", "sandbox-url") === "sbx" ? text("sbx") : `external:${text("sandbox-url")}`;
	const options: Options = {
		which: named ?? (process.env.PI_SBX_SANDBOX || undefined),
		sandboxCwd: text(either("sbx-cwd", "sandbox-cwd")),
		waitSeconds: seconds("sbx-wait"),
		timeoutSeconds: seconds(either("sbx-timeout", "sandbox-timeout")),
		strict: Boolean(pi.getFlag("sbx-strict")),
		copy: Boolean(pi.getFlag("sbx-copy")),
		agent: text("sbx-agent"),
		startupError,
	};
	try {
		return carried.parent === undefined ? options : inherit(options, parseParent(carried.parent), cwd, named);
	} catch (error) {
		return { ...options, which: undefined, startupError: messageOf(error) };
	}
}

/** A subagent takes its parent's sandbox, unless `--sbx` names another. It is always as strict. */
function inherit(own: Options, parent: Parent, cwd: string, named?: string): Options {
	const options = { ...own, strict: own.strict || parent.strict, parentRole: parent.role };
	if (named !== undefined) return options;
	const { which, workspace, copy } = parent;
	if (which === undefined) throw new Error("The Pi that started this one has no sandbox. Give it one first.");
	const sandboxCwd = sandboxCwdFor(parent, cwd);
	return { ...options, which, workspace, sandboxCwd, copy: own.copy || copy !== undefined, parentCopy: copy };
}

/** Returns a warning if Pi dropped an argument. It takes the word after any extension's flag for its value. */
export function swallowedArgument(argv: string[]): string | undefined {
	const at = argv.findIndex(
		(flag, at) => /^--sbx-(strict|copy)$/.test(flag) && !/^[-@]/.test(argv[at + 1] ?? "-"),
	);
	if (at < 0) return undefined;
	const [flag, next] = argv.slice(at);
	return `Pi took "${visible(next)}" for the value of ${flag}, and dropped it. Put the prompt first, or write ${flag}=on.`;
}

export function unsupported(platform: string, piVersion: string): string | undefined {
	if (platform === "win32") return "pi-sbx does not run on native Windows. Run Pi inside WSL2.";
	if (piVersion.localeCompare(OLDEST_PI, "en", { numeric: true }) < 0) {
		return `pi-sbx needs Pi ${OLDEST_PI} or later, and this is Pi ${piVersion}. Update Pi.`;
	}
	return undefined;
}
