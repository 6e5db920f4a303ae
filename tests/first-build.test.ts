// Which changes to the source make an install build again. The build script here compiles nothing.
import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, renameSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { type TestContext, test } from "node:test";
import { buildOnce } from "../extension/link/first-build.ts";
import { writeFiles } from "./support/index.ts";

const SOURCE = {
	"scripts/build": '#!/bin/sh\nmkdir "$2" && echo built >>../builds\n',
	"Cargo.toml": "",
	"Cargo.lock": "",
	"targets.txt": "",
	LICENSE: "",
	"worker/Cargo.toml": "",
	"worker/src/lib.rs": "",
	"host/base/Cargo.toml": "",
	"host/base/src/lib.rs": "",
};

/** Builds the source, changes it, and returns how many more builds that takes. */
async function buildsAfter(t: TestContext, change: (source: string) => void): Promise<number> {
	const root = mkdtempSync(join(tmpdir(), "pi-sbx-first-build-"));
	t.after(() => rmSync(root, { recursive: true }));
	const source = join(root, "source");
	writeFiles(source, SOURCE);
	const build = () => buildOnce(source, join(root, "agent"), () => {}, t.signal);
	await build();
	change(source);
	await build();
	return readFileSync(join(root, "builds"), "utf8").trimEnd().split("\n").length - 1;
}

for (const [builds, paths] of [
	[1, ["Cargo.toml"]],
	[1, ["Cargo.lock"]],
	[1, ["targets.txt"]],
	[1, ["worker/src/lib.rs"]],
	[1, ["worker/src/target/mod.rs"]],
	[1, ["worker/build.rs"]],
	[1, ["host/base/Cargo.toml"]],
	[1, ["host/base/src/lib.rs"]],
	[1, ["host/base/src/scripts/bootstrap.sh"]],
	[1, ["host/kinds/new/Cargo.toml", "host/kinds/new/src/lib.rs"]],
	[0, ["LICENSE", "docs/usage.md", "host/base/README.md", "extension/index.ts"]],
	[0, ["worker/tests/binary.rs", "examples/src/index.ts"]],
	[0, ["target/package/x/Cargo.toml", "host/base/target/x/Cargo.toml"]],
	[0, ["node_modules/x/Cargo.toml", ".tools/x/Cargo.toml"]],
] as const) {
	test(`a change to ${paths.join(", ")} ${builds ? "builds again" : "needs no build"}`, async (t) => {
		const files = Object.fromEntries(paths.map((path) => [path, "changed"]));
		assert.equal(await buildsAfter(t, (source) => writeFiles(source, files)), builds);
	});
}

test("a renamed source file builds again", async (t) => {
	const rename = (source: string) =>
		renameSync(join(source, "worker/src/lib.rs"), join(source, "worker/src/main.rs"));
	assert.equal(await buildsAfter(t, rename), 1);
});

test("the footer shows the build's step with its bar", async (t) => {
	const root = mkdtempSync(join(tmpdir(), "pi-sbx-first-build-"));
	t.after(() => rmSync(root, { recursive: true }));
	const script = `#!/bin/sh\nmkdir "$2"\nprintf '%s\\n' '==> Building it' 'warning: no matter' '[#...] 25%' >&2\n`;
	writeFiles(root, { ...SOURCE, "scripts/build": script });
	const shown: string[] = [];
	await buildOnce(root, join(root, "agent"), (text) => shown.push(text), t.signal);
	assert.deepEqual(shown, ["building", "building it", "building it [#...] 25%"]);
});
