/** Keeps other extensions' subagents in this session's sandbox, as far as those extensions allow it. */

import { join } from "node:path";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Agents } from "../agents/index.ts";
import type { Subagent } from "../agents/permissions.ts";
import { DEFAULT_ROLE } from "../agents/stored.ts";
import { carried } from "../carried.ts";
import { guardContextFiles } from "../guards/context-files.ts";
import { guardOtherTools } from "../guards/other-tools.ts";
import { guardToolCalls } from "../guards/tool-calls.ts";
import { realPath } from "../host/files.ts";
import { PACKAGE_DIR } from "../link/binaries.ts";
import { describeForSubagent } from "../prompt.ts";
import type { Session } from "../session.ts";
import { ownerCheck, registerTools } from "../tools/register.ts";
import type { Caller, Routing } from "../tools/route.ts";
import { type Lender, lenders } from "./lenders.ts";
import { folderIn, PARENT_VARIABLE, type Parent } from "./parent.ts";

/** pi-subagents' registry of the extensions that each subagent of a session must load. */
const REQUIRED = Symbol.for("pi-subagents.required-child-extensions.v1");
const REQUIRED_ID = "pi-sbx";

interface RequiredExtensions {
	version: number;
	bySession: Map<string, readonly { id: string; path: string; requireForAllRunners?: true }[]>;
}

/** Returns the function to call when the selection or the role changes. */
export function lendSandbox(routing: Routing, agents: Agents, hasOtherTools: () => boolean): () => void {
	const { pi, current } = routing;
	const lender: Lender = (child) => equip(child, routing, agents);
	/** The id of the session, while it lends. */
	let lending: string | undefined;

	const withdraw = (): void => {
		if (lending === undefined) return;
		setRequired(lending, undefined);
		if (lenders.delete(lender)) delete process.env[PARENT_VARIABLE];
		lending = undefined;
	};
	const update = (session: Session): void => {
		if (session.closed.aborted) return;
		const { context, copy, options, router } = session;
		if (router.choice.host || !hasOtherTools()) {
			withdraw();
			return;
		}
		lending = context.sessionManager.getSessionId();
		setRequired(lending, { isForAllRunners: options.strict });
		// A subagent's own subagents have the variable already, and may outlive it.
		if (carried.parent !== undefined) return;
		lenders.add(lender);
		process.env[PARENT_VARIABLE] = JSON.stringify({
			version: 1,
			which: router.status.which ?? router.choice.which,
			workspace: realPath(context.cwd),
			sandboxCwd: options.sandboxCwd,
			strict: options.strict,
			copy: copy.id,
			role: agents.role === DEFAULT_ROLE ? undefined : agents.role,
		} satisfies Parent);
	};
	pi.on("agent_start", () => update(current()));
	pi.on("session_shutdown", withdraw);
	return () => {
		// A session can have one registration. Others make theirs as it starts, and ours then joins it.
		const session = current();
		setImmediate(() => update(session));
	};
}

function setRequired(sessionId: string, entry: { isForAllRunners: boolean } | undefined): void {
	const holder = globalThis as { [REQUIRED]?: RequiredExtensions };
	holder[REQUIRED] ??= { version: 1, bySession: new Map() };
	const { version, bySession } = holder[REQUIRED];
	if (version !== 1 || !(bySession instanceof Map)) return;
	const all = (bySession.get(sessionId) ?? []).filter(({ id }) => id !== REQUIRED_ID);
	const path = realPath(join(PACKAGE_DIR, "extension", "subagent.ts"));
	if (entry)
		all.unshift({ id: REQUIRED_ID, path, ...(entry.isForAllRunners && { requireForAllRunners: true }) });
	if (all.length > 0) bySession.set(sessionId, Object.freeze(all));
	else bySession.delete(sessionId);
}

/** Gives a subagent in this process the parent's tools and guards. */
function equip(child: ExtensionAPI, routing: Routing, agents: Agents): void {
	const session = routing.current();
	const asker = { name: "another extension's subagent" };
	const subagent: Subagent = { above: [agents.role], depth: 1, asker };
	const caller: Caller = {
		permit: (call) => agents.permit(call, { subagent }),
		asker,
		isPinned: true,
		staysInside: true,
	};
	const isOurs = ownerCheck(child, registerTools(child, routing, caller));
	guardToolCalls(child, routing.current, isOurs);
	guardOtherTools(child, routing.current, {
		isOurs,
		permit: (call, target, isNeeded) => agents.permit(call, { subagent, target, isNeeded }),
	});
	guardContextFiles(child, routing.current);
	// An error here makes pi-subagents refuse the launch.
	child.on("session_start", (_event, { cwd }) => {
		caller.folder = subagent.folder = folderIn(realPath(session.context.cwd), cwd);
	});
	child.on("before_agent_start", ({ systemPromptOptions }) => {
		const { cwd, section } = describeForSubagent(session, caller);
		Object.assign(systemPromptOptions, { cwd });
		systemPromptOptions.sections.sandbox = section;
	});
}
