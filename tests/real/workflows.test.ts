// The rest of `../workflows.test.ts`: toolchains that take too long to install for every run.
import { describe, test } from "node:test";
import { compare } from "../workflows/compare.ts";
import { go, gradle, maven, mise, node22, yarn } from "../workflows/languages.ts";

const PLANS = { Go: go, "Java and Maven": maven, Gradle: gradle, mise, "Node 22": node22, Yarn: yarn };

describe("the sandbox gives the host's result", () => {
	for (const [name, plan] of Object.entries(PLANS)) test(`with ${name}`, (t) => compare(t, plan));
});
