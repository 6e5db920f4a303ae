// Deny rules that reach more folders than the built-in sandbox can watch, so that it has to walk them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { controllerWith, fails, LOCAL, localPi, setPolicy, succeeds } from "./local/index.ts";
import { piSbx } from "./support/command-line.ts";
import { World } from "./support/index.ts";

const FOLDERS = Array.from({ length: 50 }, (_, index) => `folder-${index}`);
const LATE = /match a deny rule.*\n {2}folder-\d+\/\.env\n/;
const MAKE_MATCHES = "for each in folder-*; do echo secret >$each/.env; done";

/** The controller gets no watch at all, in a user namespace of its own. */
function withoutWatches(t) {
	const world = new World(t, { files: Object.fromEntries(FOLDERS.map((name) => [`${name}/a`, ""])) });
	setPolicy(world, { filesystem: { denyRead: ["**/.env"] } });
	const limit = 'echo 0 >/proc/sys/user/max_inotify_watches && exec "$@"';
	const asRoot = ["--uid", "0", "--gid", "0", "--cap-add", "ALL"];
	return { world, env: controllerWith(world, [...asRoot, "sh", "-c", limit, "sh"]) };
}

test("what the host makes between turns is protected before the next turn or command", async (t) => {
	const { world, env } = withoutWatches(t);
	const pi = await localPi(world, { env });
	world.write({ "folder-1/.env": "secret" });
	await fails(pi, "cat folder-1/.env", /Permission denied/);
	await pi.untilNotice(/more folders than can be watched/, "warning");
	await pi.chat();
	world.write({ "folder-2/.env": "secret" });
	assert.match((await pi.shell("cat folder-2/.env")).output, /Permission denied/);
	assert.doesNotMatch(pi.warnings.join(), LATE);
});

test("what a command makes is reported after its turn, with no further turn", async (t) => {
	const { world, env } = withoutWatches(t);
	const pi = await localPi(world, { env });
	await succeeds(pi, MAKE_MATCHES);
	await pi.untilNotice(LATE, "warning");
	assert.doesNotMatch((await pi.shell("cat folder-*/.env")).output, /secret/);
});

test("an unattended Pi reports it before it exits", async (t) => {
	const { world, env } = withoutWatches(t);
	const { stderr } = await world.print([["bash", { command: MAKE_MATCHES }]], { args: LOCAL, env });
	assert.match(stderr, LATE);
});

test("pi-sbx run reports it before it exits", async (t) => {
	const { world, env } = withoutWatches(t);
	await piSbx(world, ["run", "--sbx", "local", "--", "sh", "-c", MAKE_MATCHES], { env });
	assert.match((await piSbx(world, ["log"])).stdout, /match a deny rule.*folder-\d+\/\.env/s);
});
