// Rust modules may import each other in a circle only if they are a few files of one folder.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { root } from "./support/host.ts";

const MAX_FILES_IN_A_CYCLE = 6;
const COMMENTS_AND_LITERALS =
	/\/\/.*|\/\*[\s\S]*?\*\/|\br(#*)"[\s\S]*?"\1|"(?:\\[\s\S]|[^"\\])*"|'(?:\\.|[^'\\])'/g;
const INLINE_TESTS = /^#\[cfg\(test\)\]\nmod \w+ \{[\s\S]*?^\}/gm;
const USE = /\b(pub(?:\(.*?\))? )?use ([^;]+);/g;

/** Source text by module path, such as `crate::tools::edit`. */
type Crate = Record<string, string>;

/** `a::{b, c::{d}}` becomes `a::b` and `a::c::d`. */
function flatten(tree: string): string[] {
	const split = (list: string) => list.split(",").flatMap((item) => item.trim() || []);
	const flatter = tree.replace(/([\w:]*)\{([^{}]*)\}/, (_, prefix, list) =>
		split(list)
			.map((item) => prefix + item)
			.join(),
	);
	return flatter === tree ? split(tree) : flatten(flatter);
}

/** The paths that a module uses, and those that it binds to a name. A bare re-export is no use. */
function parse(source: string) {
	const code = source.replace(COMMENTS_AND_LITERALS, "").replace(INLINE_TESTS, "");
	const body = code.replace(USE, "").replace(/\bpub\(.*?\)|\bmod \w+;/g, "");
	const [used, bound] = [[...(body.match(/(?<![\w:])\w+(::\w+)+/g) ?? [])], new Map<string, string>()];
	for (const [, isPublic, tree] of code.matchAll(USE)) {
		for (const item of flatten(tree)) {
			const [path, name = path.split("::").at(-1)] = item.replace(/::self\b/, "").split(" as ");
			bound.set(name, path);
			if (!isPublic || name === "*" || RegExp(`\\b${name}\\b`).test(body)) used.push(path);
		}
	}
	return { used, bound };
}

function forbiddenCycles(crate: Crate): string[][] {
	const modules = new Map(Object.entries(crate).map(([name, source]) => [name, parse(source)]));
	/** The module that defines what `path` names. For another crate's item, that is the importer. */
	const resolve = (from: string, path: string, depth = 0): string => {
		let at = from;
		for (const name of path.split("::")) {
			const reexport = modules.get(at).bound.get(name);
			if (name === "crate") at = name;
			else if (name === "super") at = at.replace(/::\w+$/, "");
			else if (modules.has(`${at}::${name}`)) at += `::${name}`;
			else if (reexport && depth < 4) at = resolve(at, reexport, depth + 1);
			else if (name !== "self") break;
		}
		return at;
	};
	// An import counts between the two entries of the folder where the modules' paths part. `self` is its mod.rs.
	const edges = new Map<string, Set<string>>();
	for (const [from, { used }] of modules) {
		for (const to of used.map((path) => resolve(from, path)).filter((to) => to !== from)) {
			const ends = [from, to].map((name) => [...name.split("::"), "self"]);
			const fork = ends[0].findIndex((name, index) => name !== ends[1][index]);
			const [source, target] = ends.map((names) => names.slice(0, fork + 1).join("::"));
			edges.set(source, (edges.get(source) ?? new Set()).add(target));
		}
	}
	// A Set also visits what is added during the loop, so this makes each one all that its node reaches.
	for (const reached of edges.values())
		for (const node of reached) for (const next of edges.get(node) ?? []) reached.add(next);
	const isFolder = (node: string) => [...modules.keys()].some((name) => name.startsWith(`${node}::`));
	return [...edges]
		.map(([node, reached]) => ({
			node,
			cycle: [...reached].filter((other) => edges.get(other)?.has(node)).sort(),
		}))
		.flatMap(({ node, cycle }) => (node === cycle[0] ? [cycle] : []))
		.filter((cycle) => cycle.length > MAX_FILES_IN_A_CYCLE || cycle.some(isFolder));
}

test("the check finds a cycle through a folder, a brace group and a re-export", () => {
	const crate = {
		crate: "mod a; mod b; pub use a::A; pub use b::B;",
		"crate::a": "mod inner; pub use inner::A; fn f() { crate::B::new() }",
		"crate::a::inner": "pub struct A; // super::super::b",
		"crate::b": "pub struct B;",
	};
	assert.deepEqual(forbiddenCycles(crate), []);
	crate["crate::b"] += "use {std::io, super::{A as Other}};";
	assert.deepEqual(forbiddenCycles(crate), [["crate::a", "crate::b"]]);
});

const metadata = execFileSync("cargo", ["metadata", "--no-deps", "--offline", "--format-version=1"], {
	cwd: root,
});
for (const { name, manifest_path } of JSON.parse(String(metadata)).packages) {
	test(`the modules of ${name} form no wide cycle`, () => {
		const cwd = join(dirname(manifest_path), "src");
		// Unit tests are left out, like those inline: nothing imports them, and they may use any module.
		const files = globSync("**/*.rs", { cwd }).filter((file) => !/(^|\/)tests(\.rs$|\/)/.test(file));
		const crate: Crate = {};
		for (const file of files.filter((file) => file !== "main.rs" || !files.includes("lib.rs"))) {
			const path = `crate/${file}`.replace(/(^crate)\/(lib|main)\.rs$|(\/mod)?\.rs$/, "$1");
			crate[path.replaceAll("/", "::")] = readFileSync(join(cwd, file), "utf8");
		}
		assert.ok(crate.crate, `${cwd} has no lib.rs or main.rs`);
		assert.deepEqual(forbiddenCycles(crate), []);
	});
}
