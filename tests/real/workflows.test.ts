// The rest of `../workflows.test.ts`: toolchains that take too long to install for every run.
import { describe, test } from "node:test";
import { compare } from "../workflows/compare.ts";
import { go, gradle, maven, mise, node22, yarn } from "../workflows/languages.ts";
import * as logins from "../workflows/logins.ts";

const PLANS = {
	Go: go,
	"Java and Maven": maven,
	Gradle: gradle,
	mise,
	"Node 22": node22,
	Yarn: yarn,
	"pnpm and a token": logins.pnpm,
	"Yarn and a token": logins.yarn,
	"pip and a token": logins.pip,
	"Go and a token": logins.go,
	"Maven and a token": logins.maven,
};

describe("the sandbox gives the host's result", () => {
	for (const [name, plan] of Object.entries(PLANS)) test(`with ${name}`, (t) => compare(t, plan));
});
