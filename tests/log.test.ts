// What `pi-sbx log` and `pi-sbx revoke` show of the audit log and the approvals.
import assert from "node:assert/strict";
import { appendFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { localPi, makeRepository, restarted, said } from "./local/index.ts";
import { lastLog, piSbx, piSbxSays } from "./support/command-line.ts";
import { World } from "./support/index.ts";

test("the log has the project's last session, with host calls, approvals and repeats, and is safe to print", async (t) => {
	const world = new World(t);
	assert.deepEqual(await lastLog(world), []);
	await piSbxSays(world, "allow", "--project", "earlier.test");
	const pi = await localPi(world);
	const call = pi.start("bash", { command: "echo '\x1b[2J\u009b\u202e'", execution_target: "host" });
	(await pi.nextDialog()).answer(false);
	await call.result;
	const requests = pi.shell("for each in 1 2 3; do curl -s http://a.test; done");
	(await pi.nextDialog()).answer("No");
	await requests;
	const folder = world.folder("reference", { a: "read" });
	await restarted(pi, () => pi.command(`/sbx allow --project ${folder}`));
	assert.match(
		await said(pi, "/sbx revoke"),
		/domain earlier.test .*\n.*reading .*reference {2}\(for this project\)/,
	);
	await restarted(pi, () => pi.command(`/sbx revoke ${folder}`));
	assert.notEqual((await pi.shell(`cat ${folder}/a`)).exitCode, 0);
	assert.match(await said(pi, "/sbx revoke a.test"), /no approval of a.test/);
	const shown = await said(pi, "/sbx log");
	assert.match(
		shown,
		/host call \(denied\) bash: echo.*\n.*refused a.test:80, 3 times: the user said no.*\n.*approved reading.*\n.*revoked reading/,
	);
	assert.doesNotMatch(shown, /earlier.test/);
	await pi.close();

	await piSbx(world, ["allow", "--project", "elsewhere.test"], { cwd: world.folder("elsewhere") });
	appendFileSync(join(world.agentDir, "pi-sbx/audit.jsonl"), '{"torn');
	const { stdout, stderr } = await piSbx(world, ["log"]);
	assert.equal(stdout, `${shown}\n`);
	assert.match(stderr, /Line \d+ of .* is not a record/);
	const json = await piSbxSays(world, "log", "--json");
	assert.doesNotMatch(shown + json, /[^\n\P{Cc}]|\u202e/u);
	assert.equal(JSON.parse(json)[0].input.command, "echo '\x1b[2J\u009b\u202e'");
});

test("a revocation takes the policy file that it names, and each name of the loopback", async (t) => {
	const policy = (domain: string) => JSON.stringify({ network: { allowedDomains: [domain] } });
	const files = { ".pi/sandbox.json": policy("top.test"), "sub/.pi/sandbox.json": policy("sub.test") };
	const world = new World(t, { files });
	await makeRepository(world);
	const inSub = async (...words: string[]) => (await piSbx(world, words, { cwd: world.path("sub") })).stdout;
	await piSbxSays(world, "allow", "--project", ".pi/sandbox.json");
	const onlyTop = `Your approvals:\n  the policy file ${world.path(".pi/sandbox.json")}  (for this project)\n`;
	for (const revoke of [
		() => piSbxSays(world, "revoke", "./sub/.pi/sandbox.json"),
		() => inSub("revoke", ".pi/sandbox.json"),
	]) {
		assert.match(await inSub("allow", "--project", ".pi/sandbox.json"), /sub\.test/);
		assert.match(await revoke(), /^Revoked:\n {2}the policy file \S*\.pi\/sandbox\.json .*\n.*restarts/);
		assert.equal(await inSub("revoke"), onlyTop);
	}
	const fromAbove = await piSbx(world, ["allow", "--project", "./sub/.pi/sandbox.json"]);
	assert.match(fromAbove.stderr, /nothing to approve here/);
	assert.match((await piSbx(world, ["revoke", "./nowhere/sandbox.json"])).stderr, /no approval of/);
	assert.match(await inSub("revoke", "../.pi/sandbox.json"), /^Revoked/);

	await piSbxSays(world, "allow", "--project", "[::1]:15433");
	assert.match(await piSbxSays(world, "allow", "--project", "localhost"), /every port of this computer/);
	await piSbxSays(world, "revoke", "localhost");
	assert.match(await inSub("revoke"), /approved nothing/);
});
