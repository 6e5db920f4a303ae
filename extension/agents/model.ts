/** Finds the model that an agent's definition names. */

import type { ExtensionContext } from "@earendil-works/pi-coding-agent";
import type { AgentInfo } from "../generated.ts";
import { visible } from "../text.ts";

/** Returns nothing if it names none, and throws if Pi does not know it. */
export function modelOf({ name, model }: AgentInfo, context: ExtensionContext): ExtensionContext["model"] {
	if (model === null) return undefined;
	const [provider, ...id] = model.split("/");
	const found = context.modelRegistry.find(provider, id.join("/"));
	if (found) return found;
	throw new Error(
		`Agent ${name} has the model "${visible(model)}", which Pi does not know. Name one from \`pi --list-models\` in subagents.json, as provider/id.`,
	);
}
