/** All of the agents' code that `index.ts` loads when it is first needed. */

export { NO_STEPS } from "./budget.ts";
export { agentsCommand, subagentsCommand } from "./commands.ts";
export { RESULT_MESSAGE } from "./tasks/delivery.ts";
export { Team } from "./team.ts";
