// The same work on the host and in the built-in sandbox. `real/workflows.test.ts` has the larger toolchains.
import { describe, test } from "node:test";
import { compare } from "./workflows/compare.ts";
import * as git from "./workflows/git.ts";
import { cargo, npm, pip, pnpm, shell, uv } from "./workflows/languages.ts";
import * as logins from "./workflows/logins.ts";

const PLANS = {
	"git's global settings": git.settings,
	"Git LFS": git.lfs,
	"git's remotes, submodules and worktrees": git.remotes,
	"the user, the machine and its certificates": shell,
	npm,
	pnpm,
	pip,
	uv,
	Cargo: cargo,
	"Cargo and a token": logins.cargo,
	"uv and a token": logins.uv,
};

describe("the sandbox gives the host's result", { concurrency: 2 }, () => {
	for (const [name, plan] of Object.entries(PLANS)) test(`with ${name}`, (t) => compare(t, plan));
});
