// The built-in sandbox's policy files, and the commands that show and widen the policy.
import assert from "node:assert/strict";
import { existsSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { fails, LOCAL, localPi, restarted, said, setPolicy, succeeds } from "./local/index.ts";
import { World, writeFiles } from "./support/index.ts";

describe("the built-in sandbox's policy", { concurrency: 2 }, () => {
	test("what is hidden stays so above a subfolder, and behind a link that Pi follows", async (t) => {
		const world = new World(t, {
			files: {
				".git/": "",
				".env": "A secret.",
				"rules.md": "Honest rules.",
				"AGENTS.md": { link: "rules.md" },
				"app/.env": "A secret.",
				"app/AGENTS.md": { link: ".env" },
			},
		});
		setPolicy(world, { filesystem: { denyRead: ["**/.env"] } });
		const pi = await world.startPi({ args: LOCAL, cwd: world.path("app") });
		await pi.chat();
		assert.match(pi.seenByModel.systemPrompt, /Honest rules/);
		assert.doesNotMatch(pi.seenByModel.systemPrompt, /A secret/);
		await fails(pi, "cat ../rules.md ../.env", /Honest rules.*Permission denied/s);
	});

	test("a slip after /sbx is explained, and keeps the sandbox", async (t) => {
		const world = new World(t, { sbx: false, files: { "src/": "", "a.txt": "", ".git/config": "" } });
		const pi = await localPi(world);
		await succeeds(pi, "touch /tmp/kept");
		for (const [line, answer] of [
			["help", /\/sbx policy: Show/],
			["polcy", /"polcy" is not a command/],
			["policy now", /takes no argument/],
			["allow --session src", /Write \.\/src for the path/],
			["allow --session a.txt", /Write \.\/a\.txt for the path/],
			["allow --session ~/.pi/agent", /cannot be allowed: it holds Pi's credentials/],
			["allow --session --write .git/config", /cannot be allowed: git's hooks.*!YOLO/s],
		] as const) {
			assert.match(await said(pi, `/sbx ${line}`), answer);
		}
		await succeeds(pi, "test -e /tmp/kept");
	});

	test("the user's file and the project's add up", { concurrency: 1 }, async (t) => {
		const project =
			'\ufeff{\r\n// Narrower.\r\n"filesystem": {"denyWrite": ["*.lock", "docs/", "mispelt"],},\r\n"enabled": false}';
		const world = new World(t, {
			files: {
				".pi/sandbox.json": project,
				"app/.env": "secret",
				"app/keys/a.pem": "secret",
				"lib/.env": "secret",
				"private/key": "secret",
				"private/public/note": "open",
				"a.lock": "locked",
				"docs/page": "page",
				alias: { link: "app/.env" },
			},
		});
		writeFiles(world.home, { "reference/fact": "fact", "output/": "" });
		const own = setPolicy(world, {
			filesystem: {
				allowRead: ["~/reference", "private/public"],
				allowWrite: ["~/output"],
				denyRead: ["**/.env", "private", "**/keys/*.pem"],
			},
			environment: { pass: ["PASSED"], set: { SET: "$HOME" } },
		});
		const pi = await localPi(world, { env: { PASSED: "a $b 'c'\nd", KEPT: "secret" } });

		await t.test("allowRead gives reading, and allowWrite writing", async () => {
			assert.equal((await pi.call("read", { path: "~/reference/fact" })).text, "fact");
			await fails(pi, "touch ~/reference/new", /Read-only/);
			await pi.call("write", { path: "~/output/new", content: "new" });
			assert.equal(readFileSync(join(world.home, "output/new"), "utf8"), "new");
		});

		await t.test("denyRead hides from every tool, but for a more specific allowRead", async () => {
			for (const path of ["app/.env", "alias", "private/key", "app/keys/a.pem"]) {
				await fails(pi, `cat ${path}`, /Permission denied|No such file/);
				assert.match((await pi.call("read", { path })).text, /the policy has denyRead .*sandbox\.json:\d+/);
			}
			assert.match((await pi.call("grep", { pattern: "secret" })).text, /^No matches/);
			assert.equal(await succeeds(pi, "cat private/public/note"), "open");
		});

		await t.test("a file stays hidden when the host's editor replaces it", async () => {
			world.write({ draft: "secret" });
			renameSync(world.path("draft"), world.path("app/.env"));
			await fails(pi, "cat app/.env", /Permission denied/);
		});

		await t.test("a folder can be renamed only if what it hides stays denied", async () => {
			for (const path of ["private", "app/keys"]) await fails(pi, `mv ${path} ${path}.old`, /busy/);
			await fails(pi, "mv lib renamed && echo moved && cat renamed/.env", /^moved\n.*Permission denied/);
		});

		await t.test("denyWrite leaves reading, and other names", async () => {
			for (const path of ["a.lock", "docs/page", "docs/new"]) await fails(pi, `echo x >${path}`, /Read-only/);
			const { text } = await pi.call("edit", {
				path: "a.lock",
				edits: [{ oldText: "locked", newText: "x" }],
			});
			assert.match(text, /denyWrite "\*\.lock" \(\.pi\/sandbox\.json:3\)/);
			assert.equal(await succeeds(pi, "touch app/b.lock && cat a.lock docs/page"), "lockedpage");
		});

		await t.test("a later match is refused by the file tools, then reported and protected", async () => {
			assert.match(
				(await pi.call("write", { path: "new/.env", content: "" })).text,
				/does not allow writing/,
			);
			await succeeds(pi, "echo late >late.lock");
			await pi.untilNotice(/match a deny rule.*\n {2}late\.lock\n/, "warning");
			await fails(pi, "echo x >late.lock", /Read-only/);
		});

		await t.test("only the named variables pass", async () => {
			assert.equal(await succeeds(pi, 'printf %s "$PASSED$KEPT$SET"'), "a $b 'c'\nd$HOME");
		});

		await t.test("another tool's key is a warning, and turns nothing off", async () => {
			await pi.untilNotice(/\.pi\/sandbox\.json:4: enabled belongs to another sandbox tool/, "warning");
			assert.deepEqual([pi.footer, pi.dialogs], ["sbx: local", []]);
		});

		await t.test("/sbx policy shows each entry with its origin", async () => {
			const page = await said(pi, "/sbx policy");
			for (const row of [
				`~/reference  (${own}:4)`,
				`denyRead **/.env  (${own}:11)`,
				"denyWrite *.lock  (.pi/sandbox.json:3)",
				"No such path now:\n  denyWrite mispelt  (.pi/sandbox.json:3)\n",
				"mode enforce  (default)",
				"A command can use a file that starts to match a deny rule",
			]) {
				assert.ok(page.includes(row), `${row}\n${page}`);
			}
		});
	});

	test("another extension's file keeps its denials, and one warning names the rest", async (t) => {
		const policy = {
			permissionPromptTimeoutSeconds: 30,
			excludedCommands: ["open"],
			filesystem: {
				denyRead: ["~", "/tmp", "/run", "padded "],
				deny: ["secret"],
				allowWrite: [".", "$TMPDIR"],
			},
			network: { deniedDomains: ["https://one.test/path"], sshProxy: true },
			environment: { set: { EDITOR: "./edit --wait" } },
		};
		const files = { ".pi/sandbox.json": JSON.stringify(policy), secret: "", padded: "", open: "open" };
		const pi = await new World(t, { files }).startPi({ args: LOCAL });
		const dialog = await pi.nextDialog();
		assert.match(dialog.title, /access:\n {2}environment\.set EDITOR=\.\/edit --wait\nA sandbox/);
		await restarted(pi, () => dialog.answer(dialog.options[1]));
		await fails(
			pi,
			"cat open secret padded",
			/^open.*secret: Permission denied\n.*padded: Permission denied/,
		);
		await fails(pi, "curl -fsS one.test", /deniedDomains "one\.test"/);
		assert.deepEqual(
			pi.warnings.flatMap((warning) => warning.split("\n")),
			[
				'.pi/sandbox.json:1: permissionPromptTimeoutSeconds, excludedCommands, "$TMPDIR" in filesystem.allowWrite and network.sshProxy belong to another sandbox tool, and have no effect here.',
				'.pi/sandbox.json:1: filesystem.denyRead has "padded ", with spaces around the path. It is denied with and without them.',
			],
		);
	});

	test("the project's file widens access only once its content is approved", async (t) => {
		const world = new World(t, { files: { private: "secret" } });
		const [one, two] = ["one", "two"].map((name) => world.folder(name, { file: name }));
		const widen = (...allowRead: string[]) =>
			world.write({
				".pi/sandbox.json": JSON.stringify({ filesystem: { allowRead, denyRead: ["private"] } }),
			});
		const command = `cat private ${one}/file ${two}/file 2>/dev/null; echo .`;
		const unattended = async () =>
			(await world.print([["bash", { command }]], { args: [...LOCAL, "--sbx-wait", "60"] })).results[0].text;
		widen(one);
		assert.equal(await unattended(), ".\n");

		const pi = await world.startPi({ args: LOCAL });
		const answer = async (option: number) => {
			const dialog = await pi.nextDialog();
			assert.ok(dialog.title.includes(`allowRead ${one}`), dialog.title);
			await restarted(pi, () => dialog.answer(dialog.options[option]));
		};
		await answer(0);
		assert.equal(await succeeds(pi, command), ".");
		assert.match(await said(pi, "/sbx policy"), /Not in force:\n.*is not approved/);
		await pi.command("/sbx on");
		await answer(1);
		assert.equal(await succeeds(pi, command), "one.");
		assert.equal(await unattended(), "one.\n");

		widen(one, two);
		assert.equal(await unattended(), ".\n");
	});

	test("a symlink in the workspace does not lead an allowed path outside", async (t) => {
		const world = new World(t);
		const outside = world.folder("outside", { file: "secret" });
		world.write({ build: { link: outside } });
		setPolicy(world, { filesystem: { allowWrite: ["build"] } });
		const pi = await localPi(world);
		await pi.untilNotice(/is left out: the symlink .*build leads there/, "warning");
		assert.match(await said(pi, "/sbx allow --session ./build"), /is left out/);
		await fails(pi, "cat build/file", /No such file/);
	});

	test("a malformed file, or a memory cap that cannot be enforced, makes every call fail", async (t) => {
		const world = new World(t);
		const pi = await localPi(world);
		const isClosedBy = async (why: RegExp) => {
			await pi.command("/sbx on");
			await pi.untilNotice(why, "warning");
			assert.match((await pi.call("write", { path: "written", content: "" })).text, why);
			assert.equal(existsSync(world.path("written")), false);
		};
		world.write({ ".pi/sandbox.json": '{\n"filesystem": {\n"denyread": []}}' });
		await isClosedBy(/\.pi\/sandbox\.json:3: .*did you mean filesystem\.denyRead\?/);
		world.write({ ".pi/sandbox.json": "{}" });
		setPolicy(world, '{\n\n"mode": ');
		await isClosedBy(/agent\/sandbox\.json:3: /);

		setPolicy(world, { memoryLimit: "17M" });
		writeFiles(world.bin, { "systemd-run": "#!/bin/sh\necho Failed to connect to bus >&2; exit 1\n" });
		await isClosedBy(/sandbox\.json:2: memoryLimit cannot be enforced here.*Failed to connect to bus/s);
		// As systemd does when the memory controller is not delegated to it.
		writeFiles(world.bin, {
			"systemd-run": '#!/bin/sh\nuntil [ "$1" = -- ]; do shift; done; shift; exec "$@"\n',
		});
		await isClosedBy(/memoryLimit cannot be enforced here: the sandbox's cgroup did not get the limit/);

		setPolicy(world, {});
		await restarted(pi, () => pi.command("/sbx on"));
		await succeeds(pi, "touch written");
	});

	test("/sbx allow works through a symlink, and while the sandbox restarts", async (t) => {
		const world = new World(t);
		writeFiles(world.home, { "one/a": "one", "two/a": "two", "three/a": "three", alias: { link: "two" } });
		const pi = await localPi(world);
		await pi.command("/sbx allow --session ~/one");
		await pi.command("/sbx allow --session ~/two");
		await fails(await pi.ready("local"), "cat ~/{one,two,alias}/a", /^onetwo.*`\/sbx allow ~\/alias\/a`/s);
		await restarted(pi, () => pi.command("/sbx allow --session ~/alias"));
		assert.equal(await succeeds(pi, "cat ~/alias/a"), "two");
		writeFiles(world.home, { alias: { link: "three" } });
		await fails(pi, "cat ~/alias/a ~/three/a", /^(cat: .*No such file.*\n){2}/);
	});

	test("/sbx allow adds a path, and says first that the worker restarts", async (t) => {
		const world = new World(t);
		const folder = world.folder("a $(folder)", { file: "there" });
		const pi = await localPi(world);
		const cat = `cat '${folder}/file'`;
		await succeeds(pi, "touch /tmp/mark");

		const dismissed = said(pi, `/sbx allow ${folder}`);
		const dialog = await pi.nextDialog();
		assert.match(dialog.title, /read .*a \$\(folder\)\? This restarts the sandbox's worker/);
		dialog.answer();
		assert.equal(await dismissed, "Nothing was allowed.");
		await fails(pi, `ls /tmp/mark && ${cat}`, /mark\n.*No such file/);

		pi.command(`/sbx allow ${folder}`);
		await restarted(pi, async () => (await pi.nextDialog()).answer("For this session"));
		assert.equal(await succeeds(pi, cat), "there");
		await fails(pi, `touch '${folder}/new'`, /Read-only/);

		await restarted(pi, () => pi.command(`/sbx allow --project --write "${folder}"`));
		await succeeds(await localPi(world), `touch '${folder}/new'`);
		await fails(await localPi(world, { cwd: world.folder("other") }), cat, /No such file/);

		for (const [argument, why] of [
			["", /names nothing to allow/],
			["--always --write a.test", /`--write` needs a path/],
			["a.test --always --session", /'--session' cannot be used with '--always'/],
			["--always ./absent", /does not exist/],
			["--always --write ~", /would expose Pi's credentials/],
			["--always https://a.test/", /is not a domain/],
		] as const) {
			assert.match(await said(pi, `/sbx allow ${argument}`), why);
		}
		assert.equal(readFileSync(join(world.agentDir, "pi-sbx/approvals.jsonl"), "utf8").split("\n").length, 2);
	});
});
