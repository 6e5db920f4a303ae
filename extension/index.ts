/**
 * pi-sbx: runs Pi's tools in a sandbox.
 *
 * After a reload, Pi goes on with its own host tools if an extension fails to load. So nothing here
 * can fail: it only registers, and all real work waits for the session's start.
 */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { Agents } from "./agents/index.ts";
import { Registry } from "./agents/registry.ts";
import { followSteps } from "./agents/steps.ts";
import { drawTasks } from "./agents/tasks/rows.ts";
import { offerApi, warnOfListener } from "./api-provider.ts";
import { carried } from "./carried.ts";
import { registerCommand } from "./command.ts";
import { lendSandbox } from "./delegation/lend.ts";
import { isLoadedAlready } from "./delegation/lenders.ts";
import { warnOfChanges } from "./guards/changes.ts";
import { guardContextFiles } from "./guards/context-files.ts";
import { guardOtherTools, nameHostTools } from "./guards/other-tools.ts";
import { guardReload } from "./guards/reload/index.ts";
import { guardToolCalls } from "./guards/tool-calls.ts";
import { offerToFollowBranches } from "./history/branches.ts";
import { followTurns } from "./history/turns.ts";
import { showHostCalls } from "./host/transcript.ts";
import { listenToLauncher } from "./launcher.ts";
import { Failure } from "./link/failure.ts";
import { registerFlags, swallowedArgument } from "./options.ts";
import { describeInPrompt } from "./prompt.ts";
import { createSession, type Session } from "./session.ts";
import { isRouted } from "./tools/names.ts";
import { ownerCheck, registerTools } from "./tools/register.ts";
import { activateForServer } from "./tools/server-defaults.ts";
import { routeUserBash } from "./tools/user-bash.ts";
import { summariseAtEnd } from "./unattended.ts";

export default function piSbx(pi: ExtensionAPI): void {
	if (isLoadedAlready(pi)) return;
	let session: Session | undefined;
	const current = (): Session => {
		if (!session) throw Failure.notRun("pi-sbx has not started. Try `/reload`.");
		return session;
	};

	const changes = warnOfChanges(pi, current);
	const routing = { pi, current, changes };
	const registry = new Registry(warnOfListener(() => session));
	const agents: Agents = new Agents(
		routing,
		registry,
		() => schemas,
		() => session && updateLending(),
	);
	const schemas = registerTools(pi, routing, { permit: (call) => agents.permit(call) });
	const isRoutedByUs = ownerCheck(pi, schemas);
	const isOurs = (tool: string): boolean => isRoutedByUs(tool) || agents.isTaskTool(tool);
	const runsOnHost = (tool: string): boolean => !isRouted(tool) && !agents.isTaskTool(tool);
	const hostTools = (): string[] => pi.getActiveTools().filter(runsOnHost);
	const hasOtherTools = (): boolean =>
		pi.getAllTools().some(({ name, sourceInfo }) => sourceInfo.source !== "builtin" && runsOnHost(name));

	routeUserBash(pi, current, changes);
	followSteps(pi, () => agents.primary);
	guardToolCalls(pi, current, isOurs);
	guardOtherTools(pi, current, {
		isOurs,
		permit: (call, target, isNeeded) => agents.permit(call, { target, isNeeded }),
	});
	followTurns(pi, current, runsOnHost);
	offerToFollowBranches(pi, current);
	registerFlags(pi);
	registerCommand(pi, current, agents);
	describeInPrompt(pi, current, hostTools);
	guardContextFiles(pi, current);
	showHostCalls(pi);
	drawTasks(pi);
	listenToLauncher(pi, () => session);
	const updateLending = lendSandbox(routing, agents, hasOtherTools);
	const onChange = [
		offerApi(pi, schemas, () => session, agents, registry),
		nameHostTools(pi, current, hostTools),
		activateForServer(pi, current),
		updateLending,
	];

	pi.on("session_start", (event, context) => {
		session?.close();
		session = createSession(pi, context, event.reason, () => {
			if (session) for (const listener of onChange) listener();
		});
		const resumed = event.reason === "reload" ? carried.choice : undefined;
		carried.choice = undefined;
		session.start(resumed);
		const swallowed = event.reason === "startup" && swallowedArgument(process.argv);
		if (swallowed) session.ui.notify("warning", swallowed);
		if (carried.copy && !session.copy.id)
			session.ui.notify(
				"warning",
				"This session has no private copy, so tools change the project itself. `/sbx copy` makes one.",
			);
	});
	// Handlers run in order, and these need the session to have started and not yet ended.
	agents.followSession();
	guardReload(pi, current, changes.affectLoading);
	summariseAtEnd(pi, current);
	pi.on("session_tree", () => current().followBranch());
	pi.on("session_shutdown", (event) => {
		// A restore that is still under way has chosen nothing, so it starts again after the reload.
		const isRestoring = session?.router.state.suspension?.reason === "restoring";
		if (event.reason === "reload" && !isRestoring) carried.choice = session?.router.choice;
		carried.copy = session?.copy.id;
		session?.close();
		session = undefined;
	});
	// Other extensions add their skills after the session has started.
	pi.on("before_agent_start", () => current().grants.pinSkills());
	pi.on("input", (event) =>
		current().grants.allowsSkillCommand(event.text) ? undefined : { action: "handled" },
	);
}
