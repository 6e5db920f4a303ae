/** What all of a session's tasks share. */

import type { TSchema } from "typebox";
import type { Session } from "../../session.ts";
import type { ToolName } from "../../tools/names.ts";
import type { Routing } from "../../tools/route.ts";
import type { Permissions } from "../permissions.ts";
import type { Registry } from "../registry.ts";
import type { Roster } from "../roster.ts";
import type { SharedPrompt } from "./child-session.ts";

export interface TaskEnvironment extends Routing {
	session: Session;
	schemas: Record<ToolName, TSchema>;
	registry: Registry;
	roster: Roster;
	permissions: Permissions;
	/** As of the parent's last prompt. */
	sharedPrompt: SharedPrompt;
}
