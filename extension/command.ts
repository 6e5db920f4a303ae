/** The `/sbx` command: its subcommands, its completion and its menu. */

import { execFile } from "node:child_process";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Agents } from "./agents/index.ts";
import { lacksSandbox, runInController } from "./controller-commands.ts";
import { select } from "./dialogs/ask.ts";
import { type CommandName, NAMELESS_KINDS, type Offer } from "./generated.ts";
import { isPlausibleName, meansHost } from "./routing/names.ts";
import type { Services } from "./services.ts";
import type { CurrentSession, Session } from "./session.ts";
import { abridged, messageOf, visible, visibleLines } from "./text.ts";

const HOST_OPTION = "Host (disable sandboxing)";
const CANCEL_OPTION = "Cancel";
const CURRENT = " ✓ current";

interface Subcommand {
	description: string;
	/** What may follow it, for the help. */
	usage?: string;
	/** Refuses more words, so that a guess such as `/sbx off --help` does not change where tools run. */
	standsAlone?: true;
	run(session: Session, rest: string, agents: Agents): void | Promise<void>;
}

function turnOn({ router }: Session): void {
	router.dispatch({
		type: "choose",
		choice: { host: false, which: router.state.required ?? router.choice.which },
	});
}

function turnOff({ router }: Session): void {
	router.dispatch({ type: "choose", choice: { host: true, which: router.choice.which } });
}

const SUBCOMMANDS: Record<string, Subcommand> = {
	on: { description: "Reconnect to the saved sandbox, or find one", standsAlone: true, run: turnOn },
	off: { description: "Run tools on the host", standsAlone: true, run: turnOff },
	host: { description: "The same as off", standsAlone: true, run: turnOff },
	diff: {
		usage: "[TURNS] [PATH…]",
		description: "Show the last turn's changes, or all of the copy's",
		run: inController("diff"),
	},
	undo: {
		usage: "[TURNS]",
		description: "Take back the last turn's changes to files",
		run: betweenTurns("undo"),
	},
	redo: { usage: "[TURNS]", description: "Take back the last undo", run: betweenTurns("redo") },
	copy: {
		usage: "[ID | off]",
		description: "Work on a private copy of the project",
		run: betweenTurns("copy"),
	},
	copies: { description: "List the project's private copies", run: inController("copies") },
	apply: {
		usage: "[PATH…]",
		description: "Bring the copy's changes into the project",
		run: betweenTurns("apply"),
	},
	discard: { description: "Drop the copy, with its unapplied changes", run: betweenTurns("discard") },
	agents: {
		usage: "[ROLE | limit N]",
		description: "Choose the agent's role, or how many subagents may run",
		run: (_session, rest, agents) => agents.command("agents", rest),
	},
	subagents: {
		usage: "[ID | stop ID | stop all]",
		description: "List, show or stop the session's tasks",
		run: (_session, rest, agents) => agents.command("subagents", rest),
	},
	doctor: { usage: "[NAME]", description: "Check each step to a working tool call", run: doctor },
	policy: {
		description: "Show the sandbox's rules, and where each came from",
		run: inController("policy"),
	},
	allow: {
		usage: "[--session | --project | --always] DOMAIN | localhost:PORT | ssh-agent | [--write] PATH",
		description: "Let the sandbox reach a domain, a port of this computer, your SSH agent or a path",
		run: inController("allow"),
	},
	revoke: {
		usage: "[WHAT]",
		description: "Take an approval back, or list them",
		run: inController("revoke"),
	},
	default: {
		usage: "[WHICH | clear] [--project]",
		description: "Show, set or clear the sandbox to use when none is named",
		run: inController("default", lacksSandbox),
	},
	log: { usage: "[--json]", description: "Show the audit log of the last session", run: inController("log") },
	forward: {
		usage: "[PORT [HOST_PORT] | stop PORT]",
		description: "Open a port of the sandbox on the host's loopback",
		run: inController("forward"),
	},
	help: { description: "List these commands", run: help },
};

function help({ ui }: Session): void {
	const rows = Object.entries(SUBCOMMANDS).map(
		([word, { usage, description }]) => `/sbx ${usage ? `${word} ${usage}` : word}: ${description}`,
	);
	ui.notify("info", ["/sbx: Choose from a menu", "/sbx NAME: Use that sandbox", ...rows].join("\n"));
}

export function registerCommand(pi: ExtensionAPI, current: CurrentSession, agents: Agents): void {
	const handle = async (argument: string): Promise<void> => {
		const session = current();
		try {
			await run(session, argument.trim(), agents);
		} catch (error) {
			session.ui.notify("warning", visibleLines(messageOf(error)));
		}
	};
	pi.registerCommand("sbx", {
		description: "Choose the sandbox for tools, or turn sandboxing on or off",
		getArgumentCompletions: (prefix) => completions(current(), prefix),
		handler: handle,
	});
	// Other extensions have commands of these names, and Pi would rename both theirs and ours.
	pi.on("session_start", () => {
		const taken = pi.getCommands().map(({ name }) => name.replace(/:\d+$/, ""));
		for (const name of ["agents", "subagents"].filter((name) => !taken.includes(name))) {
			const { description } = SUBCOMMANDS[name];
			pi.registerCommand(name, { description, handler: (argument) => handle(`${name} ${argument}`) });
		}
	});
}

async function run(session: Session, argument: string, agents: Agents): Promise<void> {
	const [word] = argument.split(/\s/, 1);
	if (argument === "") await menu(session);
	else if (Object.hasOwn(SUBCOMMANDS, word)) {
		const rest = argument.slice(word.length).trim();
		if (SUBCOMMANDS[word].standsAlone && rest !== "") {
			throw new Error(
				`Nothing changed: \`/sbx ${word}\` takes no argument. \`/sbx help\` lists the commands.`,
			);
		}
		await SUBCOMMANDS[word].run(session, rest, agents);
	} else if (isPlausibleName(argument)) await chooseByName(session, argument);
	else {
		const words = Object.keys(SUBCOMMANDS).join(", ");
		throw new Error(
			`"${visible(abridged(argument, 200))}" names no sandbox. Use \`/sbx\` alone, or with a sandbox's name or one of: ${words}.`,
		);
	}
}

/** Checks a typed name, and then chooses it. A mistyped name must not end a working connection, or be stored. */
async function chooseByName({ router, supervisor, ui }: Session, which: string): Promise<void> {
	const pendingSelection = router.beginSelection();
	router.dispatch({ type: "nameCheckStarted" });
	const { generation } = router.state;
	// If the name cannot be checked, the choice still ends host mode, and then says what is wrong.
	const resolved = await supervisor
		.ask<"resolved">({ type: "resolve", text: which, isTyped: true })
		.catch(() => undefined);
	router.dispatch({ type: "nameCheckEnded", generation });
	if (resolved?.problem) ui.notify("warning", resolved.problem);
	else if (!pendingSelection.aborted) {
		router.dispatch({ type: "choose", choice: { host: false, which }, spellings: resolved?.name?.spellings });
	}
}

function inController(name: CommandName, mayRestart?: (services: Services) => boolean): Subcommand["run"] {
	return (session, argument) => runInController(session, name, argument, mayRestart);
}

/** For a subcommand that would change files under the agent's hands. */
function betweenTurns(name: CommandName): Subcommand["run"] {
	return (session, argument) => {
		if (session.turns.isUnderWay) {
			throw new Error(
				`Nothing changed: \`/sbx ${name}\` cannot run during a turn, a command or a task. Wait for its end, or stop it with Escape or \`/sbx subagents stop all\`.`,
			);
		}
		if (name === "copy" && argument !== "off" && session.router.choice.host) {
			throw new Error("A private copy needs a sandbox, and sandboxing is off. `/sbx on` turns it on.");
		}
		return runInController(session, name, argument);
	};
}

/** The last menu's sandboxes. Completion must not wait for a listing. */
const lastOffers = new WeakMap<Session, Offer[]>();

function completions(
	session: Session,
	prefix: string,
): { value: string; label: string; description: string }[] | null {
	const items = new Map(Object.entries(SUBCOMMANDS).map(([word, { description }]) => [word, description]));
	const add = (which: string | undefined, description: string): void => {
		if (which !== undefined && !items.has(which) && !meansHost(which)) items.set(which, description);
	};
	for (const offer of lastOffers.get(session) ?? []) add(offer.name.which, offer.status);
	add(session.router.status.which, "The current sandbox");
	for (const { name, description, platform } of NAMELESS_KINDS) {
		if (platform === process.platform) add(name, description);
	}
	// A whole word gets no completion. Enter would accept the completion and not send the command.
	if (items.has(prefix.trim())) return null;
	const matches = [...items].filter(([value]) => value.startsWith(prefix.trimStart()));
	return matches.length > 0
		? matches.map(([value, description]) => ({ value, label: value, description }))
		: null;
}

async function menu(session: Session): Promise<void> {
	const { context, router, supervisor, ui } = session;
	const pendingSelection = router.beginSelection();
	const listing = await supervisor.ask<"offers">({ type: "list" });
	if (pendingSelection.aborted) return;
	const { required } = router.state;
	const offers = listing.offers.filter(
		({ name }) => required === undefined || name.spellings.includes(required),
	);
	lastOffers.set(session, offers);
	const { phase, which } = router.status;
	if (!offers.some((offer) => offer.automatic) && (phase === "waiting" || phase === "failed")) {
		// Discovery reports the listing's problem itself.
		router.dispatch({ type: "reselect" });
	} else if (listing.problem) ui.notify("warning", listing.problem);
	if (offers.length === 0 && !router.choice.host) {
		if (phase !== "waiting" && phase !== "failed") ui.notify("info", "No other sandbox has this folder.");
		return;
	}
	const labels = offers.map(({ name, status }) => {
		const isCurrent = which !== undefined && name.spellings.includes(which);
		return `${visible(name.which)} (${status})${isCurrent ? CURRENT : ""}`;
	});
	const options = session.options.strict
		? [...labels]
		: [...labels, HOST_OPTION + (router.choice.host ? CURRENT : "")];
	// The first row must change nothing, because the menu may open while the user is typing.
	if (context.mode === "tui") options.unshift(CANCEL_OPTION);
	const index = await ui.queueDialog(async () =>
		pendingSelection.aborted
			? undefined
			: select(context, "Where should tools run?", options, pendingSelection),
	);
	if (pendingSelection.aborted || index === undefined || options[index] === CANCEL_OPTION) return;
	const offer: Offer | undefined = offers[labels.indexOf(options[index])];
	if (offer) {
		const { which, spellings } = offer.name;
		router.dispatch({ type: "choose", choice: { host: false, which }, spellings });
	} else turnOff(session);
}

/** Runs the doctor. It has its own process and worker, so it can examine a controller that will not start. */
async function doctor({ closed, router, supervisor, ui }: Session, named: string): Promise<void> {
	const which = named || (router.status.which ?? router.choice.which);
	const args = ["doctor", ...supervisor.locationArguments(), ...(which === undefined ? [] : ["--", which])];
	ui.notify("info", "Checking each step to the sandbox…");
	const executable = await supervisor.executable();
	await new Promise<void>((resolve) => {
		execFile(executable, args, { cwd: "/", signal: closed }, (error, stdout, stderr) => {
			ui.notify(error ? "warning" : "info", visibleLines((stdout + stderr).trim() || messageOf(error)));
			resolve();
		});
	});
}
