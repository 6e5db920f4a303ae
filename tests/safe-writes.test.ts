// Saving under faults that only a real sandbox can have: a full disk, mounts, another owner.
import assert from "node:assert/strict";
import { chownSync, readdirSync, statSync, watch } from "node:fs";
import { test } from "node:test";
import { signal, succeed, until, World } from "./support/index.ts";
import { openSession } from "./support/session.ts";
import { workersIn } from "./support/whereabouts.ts";

test("a save that cannot be made in the usual way loses nothing", async (t) => {
	const world = new World(t, { files: { mounted: "old", theirs: { content: "old", mode: 0o666 } } });
	const readOnly = world.folder("read-only", { a: "old" });
	const sandbox = world.sbx.create({
		folders: { "/small": 64 * 1024 },
		mounts: [world.workspace, world.path("mounted"), { host: readOnly, readOnly: true }],
	});
	const { call, ready, footers } = await openSession(world);
	await ready();
	const large = "x".repeat(100_000);
	const full = "ENOSPC: no space left on device, write";
	const write = async (path: string, content = large) => (await call("write", { path, content })).text;
	const edit = async (path: string, newText = large) =>
		(await call("edit", { path, edits: [{ oldText: "old", newText }] })).text;
	const inSmall = async (script: string) => (await sandbox.sh(`cd /small && ${script}`)).stdout;

	await t.test("a full disk leaves the old content and no stray file", async () => {
		await inSmall("printf old > alone; printf old > linked; ln linked twin");
		for (const path of ["/small/alone", "/small/linked"]) {
			assert.deepEqual([await write(path), await edit(path)], [full, full]);
		}
		assert.equal(await write("/small/new/folder/a"), full);
		assert.equal(await inSmall("ls -A; cat alone linked twin"), "alone\nlinked\ntwin\noldoldold");
		// The failures have given their space back.
		assert.match(await write("/small/linked", "x".repeat(50_000)), /^Success/);
	});

	await t.test("a full disk does not tear a linked file with holes", async () => {
		await inSmall(
			"rm -f ./*; printf old > holes; truncate -s 200000 holes; ln holes twin; cp holes /tmp/was",
		);
		assert.equal(await write("/small/holes"), full);
		assert.equal(await inSmall("cmp holes /tmp/was && echo same"), "same\n");
	});

	await t.test("a mounted file is written in place", async () => {
		assert.match(await edit("mounted", "new"), /^Success/);
		assert.equal(world.read("mounted"), "new");
		assert.deepEqual(readdirSync(world.workspace).sort(), ["mounted", "theirs"]);
	});

	await t.test("a read-only mount is named as the cause", async () => {
		assert.equal(await write(`${readOnly}/a`), `EROFS: read-only file system, open '${readOnly}/a'`);
		assert.equal(await write(`${readOnly}/b`), `EROFS: read-only file system, open '${readOnly}/b'`);
		assert.equal(await write(`${readOnly}/c/d`), `EROFS: read-only file system, mkdir '${readOnly}/c'`);
		assert.match(await edit(`${readOnly}/a`), /Error code: EROFS\.$/);
	});

	await t.test("edits at once by a file's three names all land, in order", async () => {
		await inSmall("rm -f ./*; printf 0 > a; chmod 751 a; ln a hard; ln -s a soft");
		const names = ["a", "soft", "hard", "soft", "a", "hard"];
		const results = await Promise.all(
			names.map((name, step) =>
				call("edit", { path: `/small/${name}`, edits: [{ oldText: `${step}`, newText: `${step + 1}` }] }),
			),
		);
		for (const { text } of results) assert.match(text, /^Success/);
		assert.equal(await inSmall("cat a hard; readlink soft; stat -c '%a %h' a"), "66a\n751 2\n");
	});

	await t.test("a file in a folder that allows no new files is written in place", async () => {
		await inSmall("rm -f ./*; mkdir shut; printf old > shut/a; chmod 555 shut");
		assert.match(await write("/small/shut/b", ""), /^EACCES/);
		assert.equal(await write("/small/shut/a"), full);
		assert.match(await edit("/small/shut/a", "new"), /^Success/);
		assert.equal(await inSmall("ls -A shut; cat shut/a"), "a\nnew");
	});

	await t.test("an error halfway through a write in place puts the old bytes back", async () => {
		await inSmall("chmod 755 shut; rm -rf ./*; yes old | head -c 40000 > a; ln a twin; cp a /tmp/was");
		// The space is there, so only the write itself meets this limit.
		const limitFiles = (bytes: string) =>
			succeed("prlimit", [`--pid=${workersIn(sandbox)}`, `--fsize=${bytes}:`]);
		await limitFiles("10000");
		const text = await write("/small/a", "x".repeat(30_000));
		await limitFiles("unlimited");
		assert.equal(text, "EFBIG: file too large, write");
		assert.equal(await inSmall("cmp twin /tmp/was && echo same"), "same\n");
	});

	await t.test("a kill leaves the old content, and a temporary file until the next write", async () => {
		const temporaryFiles = () => readdirSync(world.workspace).filter((name) => name.startsWith(".pi-sbx-"));
		const content = "x".repeat(40 << 20);
		// The kill races the rename, and may lose.
		for (let attempt = 0; temporaryFiles().length === 0; attempt++) {
			assert.ok(attempt < 5, "No kill came while the temporary file was being written.");
			world.write({ killed: "old" });
			const [worker] = workersIn(sandbox);
			const shown = footers.length;
			const watcher = watch(world.workspace, (_, name) => name.startsWith(".pi-sbx-") && signal(worker));
			await write("killed", content);
			await until(() => footers.length > shown).finally(() => watcher.close());
			await ready();
			assert.ok(world.read("killed") === (temporaryFiles().length > 0 ? "old" : content));
		}
		await write("other", "");
		assert.deepEqual(temporaryFiles(), []);
	});

	const skip = process.getuid() !== 0 && "only root can give a file away";
	await t.test("another user's file stays theirs", { skip }, async () => {
		chownSync(world.path("theirs"), 1234, 5678);
		assert.match(await edit("theirs", "new"), /^Success/);
		const { uid, gid } = statSync(world.path("theirs"));
		assert.deepEqual([world.read("theirs"), uid, gid], ["new", 1234, 5678]);
	});
});
