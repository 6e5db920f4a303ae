/** What the system prompt says about where tools run. */

import { join } from "node:path";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { CALL_WAIT_MS, type SharedFolder } from "./generated.ts";
import { type Services, sharesWorkspace } from "./services.ts";
import type { CurrentSession } from "./session.ts";
import { visible } from "./text.ts";
import type { Caller } from "./tools/route.ts";
import { failAtExit } from "./unattended.ts";

const MAX_HOST_TOOLS = 10;
/** Characters that could start a new line in the prompt, reorder one, or close its section. */
const UNSAFE_IN_PROMPT = /[\p{Cc}\p{Zl}\p{Zp}\u202A-\u202E\u2066-\u2069<]/gu;
/** How long a Pi with no UI waits. It covers a listing, a stopped sandbox's start and its startup hooks. */
const UNATTENDED_WAIT_MS = 135_000;
const TOOLS = "bash, read, write, edit, grep, find and ls";
const COPY =
	"That is a private copy of the user's project: work only there. The user reviews its changes and applies them; its commits and ignored files never reach the project, and calls on the host do not see it.";

export function describeInPrompt(pi: ExtensionAPI, current: CurrentSession, hostTools: () => string[]): void {
	let isFirstPrompt = true;
	pi.on("before_agent_start", async ({ systemPromptOptions }) => {
		const session = current();
		if (isFirstPrompt) await waitForSandbox(session);
		isFirstPrompt = false;
		systemPromptOptions.sections.sandbox = describe(session, hostTools()).join("\n");
		const cwd = session.router.status.sandbox?.cwd;
		if (cwd !== undefined) systemPromptOptions.cwd = promptCwd(cwd);
	});
}

export function describeForSubagent(
	services: Services,
	{ staysInside, folder = "" }: Pick<Caller, "staysInside" | "folder">,
): { cwd: string; section: string } {
	const cwd = join(services.router.status.sandbox?.cwd ?? services.context.cwd, folder);
	return { cwd: promptCwd(cwd), section: describe(services, staysInside ? undefined : [], cwd).join("\n") };
}

/** Pi writes this path unquoted, and turns backslashes into slashes. The sandbox's section has it quoted. */
function promptCwd(cwd: string): string {
	return cwd.search(UNSAFE_IN_PROMPT) < 0 ? cwd : ".";
}

/** Holds the first prompt while a sandbox connects. The system prompt cannot change during a turn. */
async function waitForSandbox({ context, options, router, ui }: Services): Promise<void> {
	const { waitSeconds } = options;
	if (options.startupError !== undefined && !context.hasUI) failAtExit();
	if (waitSeconds === undefined) {
		const timeoutMs = context.hasUI ? CALL_WAIT_MS : UNATTENDED_WAIT_MS;
		const isOver = (): boolean => router.isSettled || router.state.isAbsent || router.state.isClosed;
		// The controller ends an upload that stalls or takes too long.
		do await router.until(isOver, timeoutMs);
		while (!context.hasUI && !isOver() && router.status.uploadedPercent !== undefined);
		return;
	}
	await router.until(() => router.isSettled, waitSeconds * 1000);
	if (!router.isSettled) {
		ui.notify(
			"warning",
			`No sandbox was ready within ${waitSeconds} s. The prompt goes ahead, and tools fail until one is.`,
		);
	}
	if (!context.hasUI && router.status.phase !== "ready" && router.status.phase !== "host") failAtExit();
}

/** With no `hostTools`, the agent cannot reach the host at all. */
function describe(services: Services, hostTools: string[] | undefined, cwd?: string): string[] {
	const { options, router } = services;
	if (router.choice.host)
		return [`The user has turned sandboxing off: ${TOOLS} run on the host, whatever execution_target says.`];
	const { sandbox, which } = router.status;
	const lines = sandbox
		? [
				`${TOOLS} run in the Linux sandbox ${quoted(which ?? "")}, in ${quoted(cwd ?? sandbox.cwd)}.`,
				...(sandbox.copy ? [COPY] : []),
				...(sandbox.copy && sandbox.folders.length === 0
					? []
					: [sharing(sandbox.folders, sandbox.copy !== null || sharesWorkspace(services))]),
				...(sandbox.briefing ? [sandbox.briefing.files, sandbox.briefing.network] : []),
				...hostPorts(sandbox.hostPorts),
			]
		: [`${TOOLS} run in a Linux sandbox. None is ready yet, and they fail until one is.`];
	if (options.timeoutSeconds !== undefined)
		lines.push(`A command is ended after ${options.timeoutSeconds} s, unless its call sets another timeout.`);
	if (!hostTools) return lines;
	if (options.strict)
		return [...lines, "Nothing can run on the host: other tools and host calls are blocked."];
	lines.push(
		'Set execution_target to "host" only for what cannot be done in the sandbox. The user must approve each such call.',
	);
	if (hostTools.length > 0) {
		const more = hostTools.length > MAX_HOST_TOOLS ? `, and ${hostTools.length - MAX_HOST_TOOLS} more` : "";
		lines.push(
			`These tools run on the host: ${hostTools.slice(0, MAX_HOST_TOOLS).map(visible).join(", ")}${more}.`,
		);
	}
	return lines;
}

function hostPorts(ports: number[]): string[] {
	if (ports.length === 0) return [];
	return [`These ports of its localhost lead to the same ports of the user's computer: ${ports.join(", ")}.`];
}

function sharing(folders: SharedFolder[], isWorkspaceShared: boolean): string {
	if (folders.length === 0)
		return "Its files are not shared with the host: the user's local files are not there.";
	const described = folders.map(({ host, sandbox, writable }) => {
		const notes = [host === sandbox ? "" : `${quoted(host)} on the host`, writable ? "" : "read-only"].filter(
			Boolean,
		);
		return quoted(sandbox) + (notes.length > 0 ? ` (${notes.join(", ")})` : "");
	});
	const caveat = isWorkspaceShared ? "" : " The folder in which the user started Pi is not shared.";
	return `Shared with the host: ${described.join(", ")}.${caveat}`;
}

/** Quotes text as a JSON string that is safe in the prompt. It still names the same path. */
function quoted(text: string): string {
	const escaped = (character: string): string =>
		`\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
	return JSON.stringify(text).replace(UNSAFE_IN_PROMPT, escaped);
}
