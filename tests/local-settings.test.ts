// What the built-in sandbox says of settings that it lacks, and paths that only the project's files name.
import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { delimiter, join } from "node:path";
import { describe, test } from "node:test";
import { fails, git, LOCAL, localPi, makeRepository, restarted, said, succeeds } from "./local/index.ts";
import { World, writeFiles } from "./support/index.ts";

describe("the built-in sandbox", { concurrency: 2 }, () => {
	test("gives one notice of signing, lists the settings, and explains a missing login", async (t) => {
		const world = new World(t, { files: { "package.json": "{}" } });
		await makeRepository(world);
		await git(world, "config", "--global", "commit.gpgsign", "true");
		writeFiles(world.home, { ".npmrc": "ignore-scripts=true\n//r.test/:_authToken=secret\n" });
		const pi = await localPi(world);
		await restarted(pi, () => pi.command("/sbx on"));
		await succeeds(pi, "git commit -q --allow-empty -m Second");
		assert.equal(pi.warnings.length, 1);
		assert.match(
			pi.warnings[0],
			/~\/\.gitconfig: commit\.gpgsign, so what git makes in the sandbox is not signed/,
		);
		assert.match(
			await said(pi, "/sbx policy"),
			/Your settings:\n.*~\/\.npmrc: ignore-scripts\n.*Left out of your settings:.*_authToken/s,
		);
		await fails(pi, "echo npm error code E401; false", /\[pi-sbx: .*without their logins.*_authToken/s);
	});

	test("runs a program of Homebrew's, and has none of its servers' data", async (t) => {
		const world = new World(t);
		const prefix = world.folder("linuxbrew", {
			"Cellar/x/1/bin/x": `#!/bin/sh\ncat ${world.root}/linuxbrew/opt/y/lib/text\n`,
			"Cellar/y/2/lib/text": "loaded",
			"bin/x": { link: "../Cellar/x/1/bin/x" },
			"opt/y": { link: "../Cellar/y/2" },
			"var/postgres/data": "secret",
		});
		const pi = await localPi(world, { env: { PATH: [join(prefix, "bin"), world.env.PATH].join(delimiter) } });
		assert.equal(await succeeds(pi, "x"), "loaded");
		await fails(pi, `cat ${prefix}/var/postgres/data`, /No such file/);
	});

	test("offers a venv's Python and git's alternates, and mounts neither unasked", async (t) => {
		const world = new World(t, { files: { "a.txt": "one\n" } });
		await makeRepository(world);
		const cwd = join(world.root, "borrower");
		await git(world, "clone", "--quiet", "--shared", ".", cwd);
		const base = world.folder("home/miniforge3", { "bin/python3": "#!/bin/sh\necho Python runs\n" });
		writeFiles(cwd, {
			".venv/pyvenv.cfg": `home = ${base}/bin\n`,
			".venv/bin/python": { link: `${base}/bin/python3` },
		});

		const pi = await world.startPi({ args: LOCAL, cwd });
		const python = await pi.nextDialog();
		assert.match(
			python.title,
			/^\.venv\/pyvenv\.cfg needs \S+\/miniforge3\. Without it.*`uv run` would delete it/,
		);
		python.answer("For this session");
		const objects = await pi.nextDialog();
		assert.match(objects.title, /alternates needs \S+\/workspace\/\.git\/objects\./);
		objects.answer("No");
		await pi.untilNotice(/alternates needs .*`\/sbx allow \S+\/objects` shares it/, "warning");
		assert.equal(await succeeds(pi, ".venv/bin/python"), "Python runs");
		await fails(pi, "git log", /alternate/);
		await restarted(pi, () => pi.command(`/sbx allow --session ${world.path(".git/objects")}`));
		assert.equal(await succeeds(pi, "git log --format=%s"), "First");

		// A file that the sandbox wrote gets no folder of another kind offered.
		rmSync(join(cwd, ".venv/bin/python"));
		writeFiles(world.home, { "private/a": "" });
		writeFiles(cwd, {
			".venv/pyvenv.cfg": `home = ${world.home}/private\n`,
			".git/objects/info/alternates": `${world.home}/private\n`,
		});
		await restarted(pi, () => pi.command("/sbx on"));
		assert.equal(pi.dialogs.length, 2);

		// One that the host makes later is offered before a command can touch it.
		const later = world.folder("home/other", { "bin/python3": "#!/bin/sh\necho So does this\n" });
		writeFiles(cwd, {
			"venv/pyvenv.cfg": `home = ${later}/bin\n`,
			"venv/bin/python": { link: `${later}/bin/python3` },
		});
		const call = pi.start("bash", { command: "venv/bin/python" });
		(await pi.nextDialog()).answer("For this session");
		assert.match((await call.result).text, /^So does this|was not run/);
		assert.match(await succeeds(await pi.ready("local"), "venv/bin/python"), /^So does this/);
	});

	test("offers the Python of any environment that the host makes or remakes meanwhile", async (t) => {
		const world = new World(t, {
			files: { "api/pyproject.toml": "", "env/pyvenv.cfg": "home = /usr/bin\n" },
		});
		const pi = await localPi(world);
		for (const [name, config] of [
			["api/.venv", (folder) => `home = ${folder}\n`],
			["env", (folder) => `version = 3\nhome = ${folder}\n`],
			["venv", (folder) => `\ufeffhome=${folder} \r\n`],
		]) {
			const base = world.folder(`home/pythons/${name}`, { "bin/python3": `#!/bin/sh\necho for ${name}\n` });
			world.write({
				[`${name}/pyvenv.cfg`]: config(`${base}/bin`),
				[`${name}/bin/python`]: { link: `${base}/bin/python3` },
			});
			const call = pi.start("bash", { command: `${name}/bin/python` });
			const dialog = await pi.nextDialog();
			assert.ok(dialog.title.startsWith(`${name}/pyvenv.cfg needs ${base}.`), dialog.title);
			dialog.answer("For this session");
			assert.match((await call.result).text, /^for |was not run/);
			assert.equal(await succeeds(await pi.ready("local"), `${name}/bin/python`), `for ${name}`);
		}

		const elsewhere = world.folder("home/environments/app", { "pyvenv.cfg": "home = /usr/bin\n" });
		world.write({ ".venv": { link: elsewhere } });
		const call = pi.start("bash", { command: "true" });
		const dialog = await pi.nextDialog();
		assert.ok(dialog.title.startsWith(`.venv needs ${elsewhere}.`), dialog.title);
		dialog.answer("No");
		await call.result;
	});
});
