// Saving under faults that only a real sandbox can have: a full disk, mounts, another owner.
import assert from "node:assert/strict";
import { chownSync, readdirSync, statSync } from "node:fs";
import { test } from "node:test";
import { World } from "./support/index.ts";
import { openSession } from "./support/session.ts";

test("a save that cannot be made in the usual way loses nothing", async (t) => {
	const world = new World(t, { files: { mounted: "old", theirs: { content: "old", mode: 0o666 } } });
	const readOnly = world.folder("read-only", { a: "old" });
	const sandbox = world.sbx.create({
		folders: { "/small": 64 * 1024 },
		mounts: [world.workspace, world.path("mounted"), { host: readOnly, readOnly: true }],
	});
	const { call, ready } = await openSession(world);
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

	const skip = process.getuid() !== 0 && "only root can give a file away";
	await t.test("another user's file stays theirs", { skip }, async () => {
		chownSync(world.path("theirs"), 1234, 5678);
		assert.match(await edit("theirs", "new"), /^Success/);
		const { uid, gid } = statSync(world.path("theirs"));
		assert.deepEqual([world.read("theirs"), uid, gid], ["new", 1234, 5678]);
	});
});
