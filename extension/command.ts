/** `/sbx`. */

import { execFile } from "node:child_process";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { carried } from "./carried.ts";
import { select } from "./dialogs/ask.ts";
import type { CommandName, Offer } from "./generated.ts";
import { isSandboxName, meansHost, sameSandbox } from "./names.ts";
import type { CurrentSession, Session } from "./session.ts";
import { abridged, messageOf, visible, visibleLines } from "./text.ts";

const HOST_OPTION = "Host (disable sandboxing)";
const CANCEL_OPTION = "Cancel";
const CURRENT = " ✓ current";

interface Subcommand {
	description: string;
	run(session: Session, rest: string): void | Promise<void>;
}

const turnOff = ({ router, selector }: Session): void =>
	selector.choose({ host: true, which: router.choice.which });

const SUBCOMMANDS: Record<string, Subcommand> = {
	on: {
		description: "Reconnect to the saved sandbox, or find one",
		run: ({ router, selector }) =>
			selector.choose({ host: false, which: carried.required ?? router.choice.which }),
	},
	off: { description: "Run tools on the host", run: turnOff },
	host: { description: "The same as off", run: turnOff },
	doctor: { description: "Check each step to a working tool call", run: doctor },
	policy: {
		description: "Show the built-in sandbox's rules, and where each came from",
		run: inController("policy"),
	},
	allow: { description: "Let the built-in sandbox reach a domain or a path", run: inController("allow") },
	forward: { description: "Open a port of the sandbox on the host's loopback", run: inController("forward") },
	help: { description: "List these commands", run: help },
};

function help({ router }: Session): void {
	const rows = Object.entries(SUBCOMMANDS).map(([word, { description }]) => `/sbx ${word}: ${description}`);
	router.notify("info", ["/sbx: Choose from a menu", "/sbx NAME: Use that sandbox", ...rows].join("\n"));
}

export function registerCommand(pi: ExtensionAPI, current: CurrentSession): void {
	pi.registerCommand("sbx", {
		description: "Choose the sandbox for tools, or turn sandboxing on or off",
		getArgumentCompletions: (prefix) => completions(current(), prefix),
		handler: async (argument) => {
			const session = current();
			try {
				await run(session, argument.trim());
			} catch (error) {
				session.router.notify("warning", visibleLines(messageOf(error)));
			}
		},
	});
}

async function run(session: Session, argument: string): Promise<void> {
	const [word] = argument.split(/\s/, 1);
	if (argument === "") await menu(session);
	else if (Object.hasOwn(SUBCOMMANDS, word))
		await SUBCOMMANDS[word].run(session, argument.slice(word.length).trim());
	else if (isSandboxName(argument)) await chooseByName(session, argument);
	else {
		const words = Object.keys(SUBCOMMANDS).join(", ");
		throw new Error(
			`"${visible(abridged(argument, 200))}" names no sandbox. Use \`/sbx\` alone, or with a sandbox's name or one of: ${words}.`,
		);
	}
}

/** A mistyped name must not end a working connection, or be stored. */
async function chooseByName({ router, selector }: Session, which: string): Promise<void> {
	const errand = selector.errand();
	const check = { type: "command", name: "checkName", argument: which } as const;
	// A controller may have to be built first, and no tool may run on the host meanwhile.
	const { choice } = router;
	const isSuspended = choice.host && !router.supervisor.running;
	if (isSuspended) router.suspend();
	const { generation } = router;
	// If the name cannot be checked, the choice still ends host mode, and then says what is wrong.
	const outcome = await router.supervisor
		.controller()
		.then((controller) => controller.ask<"outcome">(check))
		.catch(() => undefined);
	if (isSuspended && router.generation === generation && !router.closed.aborted) router.select(choice);
	if (outcome?.level === "warning") router.notify("warning", outcome.text);
	else if (!errand.aborted) selector.choose({ host: false, which });
}

function inController(name: CommandName): Subcommand["run"] {
	return async ({ router }, argument) => {
		const controller = await router.supervisor.controller();
		const { level, text, restart } = await controller.ask<"outcome">({ type: "command", name, argument });
		router.notify(level, text);
		if (restart && router.status.which === "local") router.select(router.choice);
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
	for (const offer of lastOffers.get(session) ?? []) add(offer.which, offer.status);
	add(session.router.status.which, "The current sandbox");
	add(process.platform === "linux" ? "local" : undefined, "The built-in sandbox");
	// Pi would spend the Enter on accepting it, and leave the command unsent.
	if (items.has(prefix.trim())) return null;
	const matches = [...items].filter(([value]) => value.startsWith(prefix.trimStart()));
	return matches.length > 0
		? matches.map(([value, description]) => ({ value, label: value, description }))
		: null;
}

async function menu(session: Session): Promise<void> {
	const { router, selector } = session;
	let errand = selector.errand();
	const listing = await (await router.supervisor.controller()).ask<"offers">({ type: "list" });
	if (errand.aborted) return;
	const offers = listing.offers.filter(({ which }) => sameSandbox(which, carried.required ?? which));
	lastOffers.set(session, offers);
	const { phase, which } = router.status;
	if (!offers.some((offer) => offer.automatic) && (phase === "waiting" || phase === "failed")) {
		// Discovery says for itself what is wrong.
		router.select(router.choice);
		errand = selector.errand();
	} else if (listing.problem) router.notify("warning", listing.problem);
	// Some kinds cannot be listed, and are known only by being in use.
	if (phase === "ready" && which?.includes(":") && !offers.some((offer) => sameSandbox(offer.which, which)))
		offers.push({ which, status: "connected", automatic: false });
	if (offers.length === 0 && !router.choice.host) {
		if (phase !== "waiting" && phase !== "failed") router.notify("info", "No other sandbox has this folder.");
		return;
	}
	const labels = offers.map(
		(offer) => `${visible(offer.which)} (${offer.status})${sameSandbox(offer.which, which) ? CURRENT : ""}`,
	);
	const options = router.options.strict
		? [...labels]
		: [...labels, HOST_OPTION + (router.choice.host ? CURRENT : "")];
	// Each row changes where tools run, and the menu opens late, perhaps under the user's typing.
	if (router.context.mode === "tui") options.unshift(CANCEL_OPTION);
	const index = await router.inTurn(async () =>
		errand.aborted ? undefined : select(router.context, "Where should tools run?", options, errand),
	);
	if (errand.aborted || index === undefined || options[index] === CANCEL_OPTION) return;
	const offer: Offer | undefined = offers[labels.indexOf(options[index])];
	if (offer) selector.choose({ host: false, which: offer.which });
	else turnOff(session);
}

/** In a process of its own, with its own worker, so that it can examine a controller that will not start. */
async function doctor({ router }: Session, named: string): Promise<void> {
	const which = named || (router.status.which ?? router.choice.which);
	const args = [
		"doctor",
		...router.supervisor.directoryArguments(),
		...(which === undefined ? [] : ["--", which]),
	];
	router.notify("info", "Checking each step to the sandbox…");
	const executable = await router.supervisor.executable();
	await new Promise<void>((resolve) => {
		execFile(executable, args, { cwd: "/", signal: router.closed }, (error, stdout, stderr) => {
			router.notify(error ? "warning" : "info", visibleLines((stdout + stderr).trim() || messageOf(error)));
			resolve();
		});
	});
}
