// The same promises for every kind of sandbox. tests/real/ checks them on real engines too.
import { describe, test } from "node:test";
import { checkConformance } from "./kinds/conformance.ts";
import { KINDS, withoutPodman } from "./kinds/index.ts";
import { World } from "./support/index.ts";

describe("every kind", { concurrency: 2 }, () => {
	for (const [kind, create] of Object.entries(KINDS)) {
		test(kind, { skip: kind === "podman" && withoutPodman(), concurrency: 1 }, (t) =>
			checkConformance(t, new World(t), kind, create),
		);
	}
});
