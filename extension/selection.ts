/** Who decides where tools run: a launcher, the command line, the session's history, or the user now. */

import { type ExtensionAPI, getAgentDir } from "@earendil-works/pi-coding-agent";
import { carried } from "./carried.ts";
import { audit } from "./host/audit.ts";
import { isWithin, realPath } from "./host/files.ts";
import { meansHost, sameSandbox } from "./names.ts";
import type { Choice, Router } from "./router.ts";
import { storeChoice, storedChoice } from "./stored.ts";
import { abridged, messageOf, visible } from "./text.ts";

const STRICT =
	"--sbx-strict allows nothing to run on the host, so sandboxing stays on. Start Pi without it to turn it off.";

export class Selector {
	readonly #pi: ExtensionAPI;
	readonly #router: Router;
	#entryId?: string;
	#errand = new AbortController();

	constructor(pi: ExtensionAPI, router: Router) {
		this.#pi = pi;
		this.#router = router;
	}

	/** For work that will select later, such as a menu. Anything newer, or the session's end, aborts it. */
	errand(): AbortSignal {
		this.#errand.abort();
		this.#errand = new AbortController();
		return AbortSignal.any([this.#errand.signal, this.#router.closed]);
	}

	/** At a session's start. `resumed` is what was in force before a reload. */
	start(resumed?: Choice): void {
		const stored = storedChoice(this.#router.context);
		this.#entryId = stored?.entryId;
		const { which } = this.#router.options;
		if (resumed) this.#apply(resumed, "reload");
		else if (carried.required) this.#apply({ host: false, which: carried.required }, "launcher");
		else if (which !== undefined && !meansHost(which)) this.#apply({ host: false, which }, "option");
		else if (which !== undefined && !carried.offRevoked) this.#apply({ host: true }, "option");
		else this.#restore({ host: stored?.host ?? false, which: stored?.which });
	}

	/** After a move in the session's tree, where another entry may be the last. */
	followBranch(): void {
		if (storedChoice(this.#router.context)?.entryId !== this.#entryId) this.start();
	}

	/** The user's own choice, which the session keeps. */
	choose(choice: Choice): void {
		const { required } = carried;
		if (choice.host && this.#router.options.strict) {
			this.#router.notify("warning", STRICT);
		} else if (!choice.host && required && !sameSandbox(choice.which ?? required, required)) {
			this.#router.notify(
				"warning",
				`Pi's launcher allows only sandbox ${visible(required)}. \`/sbx on\` selects it.`,
			);
		} else {
			carried.offRevoked ||= !choice.host;
			this.#apply({ host: choice.host, which: required ?? choice.which }, "command");
			storeChoice(this.#pi, this.#router.choice);
			this.#entryId = storedChoice(this.#router.context)?.entryId;
		}
	}

	require(which: string): void {
		this.#apply({ host: false, which }, "launcher");
	}

	#apply(choice: Choice, source: string): void {
		this.errand();
		const router = this.#router;
		const refused = choice.host && router.options.strict;
		const host = choice.host && !refused;
		const changed = host !== router.choice.host && source !== "reload";
		router.select({ host, which: choice.which });
		if (refused) router.notify("warning", STRICT);
		try {
			if (changed) audit(router.context, { event: "host-mode", on: host, source });
		} catch (error) {
			router.notify("warning", messageOf(error));
		}
	}

	/** A session file that a sandbox could have written may not lead to the host or to another machine. */
	#restore(choice: Choice): void {
		const router = this.#router;
		const sessionFile = router.context.sessionManager.getSessionFile();
		const contained = choice.which === undefined || /^(sbx:)?[^:]+$/.test(choice.which);
		if (sessionFile === undefined || (contained && !choice.host)) {
			this.#apply(choice, "session");
			return;
		}
		const inside = (folder: string): boolean =>
			[sessionFile, realPath(sessionFile)].some(
				(file) => isWithin(file, folder) || isWithin(file, realPath(folder)),
			);
		const settle = (trusted: boolean): void => {
			this.#apply(trusted ? choice : { host: false, which: contained ? choice.which : undefined }, "session");
			if (trusted) return;
			const what = choice.host ? "Host mode" : `Sandbox ${visible(abridged(choice.which ?? "", 200))}`;
			router.notify(
				"warning",
				`${what} was not restored, because a sandbox could have written this session's file. Choose it with \`/sbx\` if you want it.`,
			);
		};
		if (inside(router.context.cwd)) settle(false);
		else if (inside(getAgentDir())) settle(true);
		else {
			if (router.choice.host) this.#apply({ host: false }, "session");
			router.suspend();
			const { generation } = router;
			const outOfReach = router.supervisor
				.controller()
				.then((controller) => controller.ask<"offers">({ type: "list" }))
				.then(({ shared, problem }) => {
					const folders = [...router.folders, ...shared];
					return problem === null && !folders.some((folder) => folder.writable && inside(folder.host));
				});
			void outOfReach
				.catch(() => false)
				.then((trusted) => router.closed.aborted || router.generation !== generation || settle(trusted));
		}
	}
}
