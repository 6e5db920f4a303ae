/** The `pi-sbx:require` event, by which a launcher ties a running Pi to one sandbox. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { carried } from "./carried.ts";
import { isPlausibleName } from "./routing/names.ts";
import { namesRequired } from "./routing/state.ts";
import type { Session } from "./session.ts";

export function listenToLauncher(pi: ExtensionAPI, session: () => Session | undefined): void {
	pi.events.on("pi-sbx:require", (payload) => {
		const { name, acknowledge } = (payload ?? {}) as Record<string, unknown>;
		if (!isPlausibleName(name) || typeof acknowledge !== "function") return;
		if (!namesRequired(carried, name)) {
			carried.required = name;
			carried.requiredSpellings = carried.choice = undefined;
			// With no session yet, every tool fails, and the session will start with this name.
			session()?.router.dispatch({ type: "require", which: name });
		}
		acknowledge();
	});
}
