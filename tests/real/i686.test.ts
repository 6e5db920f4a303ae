// The 32-bit worker, on this x86_64 processor. The stand-in's guest only says that it is i686.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { home } from "../parity/search-cases.ts";
import { checkTable } from "../parity/table.ts";
import { obeyPermissions, openTwins } from "../parity/twins.ts";
import { binDir, controller, World } from "../support/index.ts";
import { workersIn } from "../support/whereabouts.ts";

const UNAME = { "/usr/local/bin/uname": '#!/bin/sh\n/bin/uname "$@" | sed s/x86_64/i686/g\n' };
const GIB = 2 ** 30;

obeyPermissions();

test("the i686 worker", async (t) => {
	const world = new World(t);
	let sandbox = null;
	const twins = await openTwins(world, home, async (_, image) => {
		// On tmpfs, reading a hole fills no page cache.
		sandbox = world.sbx.create({ ...image, files: { ...image.files, ...UNAME }, folders: { "/logs": GIB } });
		return sandbox.name;
	});
	const text = async (name, args) => (await twins.ours([name, args])).result.text;
	const worker = readFileSync(join(binDir, "pi-sbx-worker-i686"));

	await t.test("is the one that is sent and exported", async () => {
		const [path] = readFileSync(`/proc/${workersIn(sandbox)[0]}/cmdline`, "utf8").split("\0");
		assert.ok(readFileSync(sandbox.hostPath(path)).equals(worker));
		for (const name of ["i686", "386"]) {
			await world.run(controller, ["worker", "export", "--arch", name, join(world.tmp, name)]);
			assert.ok(readFileSync(join(world.tmp, name)).equals(worker));
		}
	});

	await checkTable(t, twins);

	await t.test("reads, searches, lists, refuses to edit and overwrites a file over 4 GiB", async () => {
		// 130 lines of zeros, each short enough for grep.
		const grow = "for i in $(seq 130); do truncate -s +32M log; echo >>log; done";
		await sandbox.sh(`cd /logs; ${grow}; printf 'wanted\\nlast' >>log; ln log twin`);
		assert.ok(Number((await sandbox.sh("stat -c %s /logs/log")).stdout) > 4 * GIB);
		const path = "/logs/log";
		assert.match(await text("read", { path, offset: 131, limit: 1 }), /^wanted\n\n\[1 more lines/);
		assert.equal(await text("grep", { pattern: "wanted", path }), "log:131: wanted");
		assert.equal(await text("find", { pattern: "*", path: "/logs" }), "log\ntwin");
		assert.equal(await text("ls", { path: "/logs" }), "log\ntwin");
		const edits = [{ oldText: "wanted", newText: "" }];
		assert.match(await text("edit", { path, edits }), /over the limit of \d+\.0MB/);
		// With two names, it is written in place. In 32 bits, this size is 2.
		await sandbox.sh(`truncate -s ${4 * GIB + 2} ${path}`);
		assert.match(await text("write", { path, content: "short" }), /^Success/);
		assert.equal((await sandbox.sh("head -c 99 /logs/twin")).stdout, "short");
	});

	await t.test("gives a program over 4 GiB of input", async () => {
		const bytes = 4 * GIB + 2 ** 20;
		const script = `head -c ${bytes} /dev/zero | "$0" run --sbx box -- wc -c`;
		const { stdout, stderr } = await world.run("sh", ["-c", script, controller], { timeout: 0 });
		assert.equal(stdout, `${bytes}\n`, stderr);
	});
});
