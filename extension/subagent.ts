/**
 * What pi-subagents is made to load into each of its subagents. In the parent's process it borrows the parent's
 * sandbox. In another it is the whole of pi-sbx, which connects to the same one.
 */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { carried } from "./carried.ts";
import { lenders, markLoaded } from "./delegation/lenders.ts";

export default async function subagent(pi: ExtensionAPI): Promise<void> {
	const [lender, other] = lenders;
	if (carried.parent !== undefined) (await import("./index.ts")).default(pi);
	else if (lender && !other) lender(pi);
	else throw new Error("pi-sbx cannot tell whose sandbox this subagent is to use.");
	markLoaded(pi);
}
