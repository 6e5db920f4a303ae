// The first build's progress bar, on real Cargo with a few empty crates.
import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { root, World } from "./support/index.ts";
import { toolchainEnv } from "./support/source.ts";

/** Builds a chain of crates. Each takes long enough for Cargo to draw its own bar. */
function build(t, lastSource: string) {
	const world = new World(t, {
		sbx: false,
		files: { "Cargo.toml": '[workspace]\nmembers = ["c?"]\nresolver = "3"\n' },
	});
	for (const index of [0, 1, 2, 3]) {
		const dependency = index > 0 ? `c${index - 1}.path = "../c${index - 1}"` : "";
		world.write({
			[`c${index}/Cargo.toml`]: `[package]\nname = "c${index}"\nedition = "2024"\n[dependencies]\n${dependency}\n`,
			[`c${index}/src/lib.rs`]: index === 3 ? lastSource : "",
		});
	}
	const slow = world.folder("slow", {
		rustc: '#!/bin/sh\ncase "$*" in *--emit*) sleep 0.4 ;; esac\nexec "$@"\n',
	});
	const script = `set -o pipefail; . "$0"; with_progress cargo build --offline`;
	const env = { ...toolchainEnv, CARGO_TARGET_DIR: world.path("target"), RUSTC_WRAPPER: join(slow, "rustc") };
	return world.run("bash", ["-c", script, join(root, "scripts/lib/progress.sh")], { env });
}

test("the bar takes the place of the crates' names", async (t) => {
	const { code, stderr } = await build(t, "");
	assert.equal(code, 0, stderr);
	assert.match(stderr, /^\[#{5,15}\.{5,15}\] (25|50|75)%$/m);
	assert.doesNotMatch(stderr, /Compiling|Building|\r|\[K/);
});

test("an error gets through, and fails the build", async (t) => {
	const { code, stderr } = await build(t, 'compile_error!("100% broken\\\\n");');
	assert.equal(code, 101);
	assert.match(stderr, /^error: 100% broken\\n$/m);
});
