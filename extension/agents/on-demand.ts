/** All of the agents' code that `index.ts` loads when it is first needed. */

export { agentsCommand, subagentsCommand } from "./commands.ts";
export { Team } from "./team.ts";
