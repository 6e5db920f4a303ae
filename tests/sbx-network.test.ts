// sbx's own network policy, as the stand-in reports it.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { startEngine } from "./kinds/engine.ts";
import { createGuest } from "./kinds/guests.ts";
import { said } from "./local/index.ts";
import { piSbx, piSbxSays } from "./support/command-line.ts";
import { sandboxedPi, until, World } from "./support/index.ts";

const refusal = (target: string) => ({
	command: `echo 'Approval required for ${target}. Review and respond with: sbx policy approval ls'`,
});
const request = (id: string, title: string, sandbox_name = "box") => ({ id, sandbox_name, title });
const entry = (host: string, reason = "No matching allow rule (default deny)", time = new Date()) => ({
	host,
	vm_name: "box",
	reason,
	last_seen: time.toISOString(),
});
/** The commands that changed something. */
const changes = (sbx) =>
	sbx
		.invocations("policy")
		.map(({ args }) => args.slice(1).join(" "))
		.filter((line) => !/^(ls|log|approval ls) /.test(line));

describe("sbx's network", { concurrency: 2 }, () => {
	test("allow, revoke and policy speak to sbx, for the one sandbox", async (t) => {
		const { world, sbx, pi } = await sandboxedPi(t);
		await pi.call("bash", { command: "false" });
		assert.deepEqual(sbx.invocations("policy"), []);
		assert.match(await said(pi, "/sbx allow *.a.test"), /Allowed for sandbox box only/);
		assert.match(await piSbxSays(world, "allow", "--always", "b.test:443"), /for sandbox box only/);
		assert.match(await said(pi, "/sbx allow --session c.test"), /keeps a rule until it is revoked/);
		assert.match(await said(pi, "/sbx allow a.test,b.test"), /not a domain/);
		assert.match(await said(pi, "/sbx revoke b.test:443"), /no longer has a rule/);
		assert.deepEqual(changes(sbx), [
			"allow network --sandbox box **.a.test",
			"allow network --sandbox box b.test:443",
			"rm network --sandbox box --resource b.test:443 --force",
		]);
		assert.equal(existsSync(join(world.agentDir, "pi-sbx/approvals.jsonl")), false);
		const policy = await said(pi, "/sbx policy");
		assert.match(policy, /rules that sbx has for sandbox box:\n.*\n.*\*\*\.npmjs\.org$/);
		assert.equal(await piSbxSays(world, "policy"), `${policy}\n`);

		sbx.set({ policyError: "managed by your organization\x1b[2J" });
		assert.match(
			await said(pi, "/sbx allow d.test"),
			/organization\\u\{1b\}.*`sbx policy allow network --sandbox box d.test`/s,
		);
	});

	test("a refusal brings a question with sbx's one duration, and a note", async (t) => {
		const { sbx, pi } = await sandboxedPi(t);
		const answered = async (input: object, answer?: string) => {
			const call = pi.start("bash", input);
			const dialog = await pi.nextDialog();
			dialog.answer(answer);
			return { ...dialog, text: (await call.result).text };
		};
		sbx.set({ approvalRequests: [request("other", "b.test:443", "another"), request("r1", "a.test:443")] });
		const first = await answered(refusal("a.test:443"), "Allow for this sandbox");
		assert.match(first.title, /^The sandbox wants to reach a.test:443\. Allow it\?\n.*echo/);
		assert.deepEqual(first.options, ["No", "Allow for this sandbox"]);
		assert.match(first.text, /sbx refused a connection to a.test:443. The user has now allowed it/);

		sbx.set({ approvalRequests: [request("r2", "c.test:443")] });
		assert.match((await answered(refusal("c.test:443"), "No")).text, /said no.*\/sbx allow c.test:443/);
		assert.match((await pi.call("bash", refusal("c.test:443"))).text, /said no/);

		// Most programs do not print the proxy's response.
		const old = entry("old.test:443", undefined, new Date(0));
		sbx.set({
			approvalRequests: [],
			blockedHosts: [old, entry("d.test:443"), entry("e.test:443", "Denied by local rule")],
		});
		const quiet = await answered(
			{ command: "echo 'curl: (56) CONNECT tunnel failed, response 403'; exit 56" },
			"Allow for this sandbox",
		);
		assert.match(quiet.text, /d.test:443. The user has now.*e.test:443. Its reason: Denied by local rule/s);
		assert.deepEqual(changes(sbx), [
			"approval respond r1 --option allow",
			"approval respond r2 --option dismiss",
			"allow network --sandbox box d.test:443",
		]);

		// What the sandbox merely prints asks nothing.
		assert.doesNotMatch((await pi.call("bash", refusal("forged.test:443"))).text, /pi-sbx:/);
		sbx.set({ allowedHosts: [entry("f.test:443", "")] });
		await pi.call("bash", { command: ": https://f.test" });
		await until(async () => /reached f.test:443/.test(await said(pi, "/sbx log")));
		assert.match(
			await said(pi, "/sbx log"),
			/refused a.test:443.*\n.*approved domain a.test:443 \(for sandbox box\)/,
		);
		assert.deepEqual([pi.dialogs.length, pi.warnings], [3, []]);
	});

	test("an answer of another shape shows the command to type", async (t) => {
		const { sbx, pi } = await sandboxedPi(t);
		for (const policyText of [
			"No approvals.",
			'{"requests": []}',
			'[{"id": "--all", "sandbox_name": "box", "title": "a.test:443"}]',
			"[7]",
		]) {
			sbx.set({ policyText });
			assert.match(
				(await pi.call("bash", refusal("a.test:443"))).text,
				/not understood.*`sbx policy allow network --sandbox box a.test:443`/,
			);
			assert.match(pi.warnings.at(-1), /`sbx policy approval ls`/);
		}
		assert.doesNotMatch((await pi.call("bash", refusal("$(x):443"))).text, /policy allow/);
		assert.deepEqual([pi.dialogs, changes(sbx)], [[], []]);
	});

	test("another kind says that it has none", async (t) => {
		const world = new World(t);
		(await startEngine(world, "docker")).add({ name: "dev", guest: createGuest(world) });
		assert.match(
			await piSbxSays(world, "policy", "--sbx=docker:dev"),
			/^Sandbox docker:dev has no domain policy/,
		);
		const { code, stderr } = await piSbx(world, ["allow", "--sbx=docker:dev", "a.test"]);
		assert.match(stderr, /has no domain policy/);
		assert.deepEqual([code, world.sbx.invocations()], [1, []]);
	});
});
