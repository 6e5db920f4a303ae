// Prints the licences of all that is linked into the binaries that ship.
import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";

interface Crate {
	name: string;
	version: string;
	license: string | null;
	authors: string[];
	repository: string | null;
	source: string | null;
	manifest_path: string;
}

const table = readFileSync(resolve(import.meta.dirname, "../../targets.txt"), "utf8");
const TARGETS = [
	...(table.match(/^\w+/gm) ?? []).map((arch) => `${arch}-unknown-linux-musl`),
	...["x86_64", "aarch64"].map((arch) => `${arch}-apple-darwin`),
];
const LICENCE_FILE = /^(licen[cs]e|unlicense|copying|copyright|notice)/i;

function output(program: string, ...args: string[]): string {
	return execFileSync(program, args, { encoding: "utf8", maxBuffer: Infinity });
}

function linkedCrates(): Crate[] {
	const selection = ["--package=pi-sbx", "--package=pi-sbx-worker", "--edges=normal,no-proc-macro"];
	const targets = TARGETS.map((target) => `--target=${target}`);
	const tree = output("cargo", "tree", "--locked", "--prefix=none", ...selection, ...targets);
	const linked = new Set(tree.split("\n").map((line) => line.split(" ", 2).join(" ")));
	const platforms = TARGETS.map((target) => `--filter-platform=${target}`);
	const { packages } = JSON.parse(
		output("cargo", "metadata", "--locked", "--format-version=1", ...platforms),
	);
	return (packages as Crate[]).filter(
		({ name, version, source }) => source && linked.has(`${name} v${version}`),
	);
}

/** In subfolders too, where a crate keeps the C code that it bundles. */
function licenceTexts(folder: string): string[] {
	return readdirSync(folder, { recursive: true, withFileTypes: true })
		.filter((entry) => entry.isFile() && LICENCE_FILE.test(entry.name) && !entry.name.endsWith(".rs"))
		.map((entry) => join(entry.parentPath, entry.name))
		.sort()
		.map((path) => readFileSync(path, "utf8"));
}

/** What the toolchain links in. Zig ships the licence texts. */
function runtimeParts(): [string, string[]][] {
	const library = /lib_dir"?\s*[:=]\s*"([^"]+)"/.exec(output("zig", "env"))?.[1];
	if (!library) throw new Error("`zig env` names no library folder.");
	const read = (path: string) => readFileSync(resolve(library, path), "utf8");
	const zigLicence = ["../LICENSE", "LICENSE"].filter((path) => existsSync(resolve(library, path)));
	return [
		["The Rust standard library (MIT OR Apache-2.0), by the Rust Project Developers", []],
		["musl (MIT)", [read("libc/musl/COPYRIGHT")]],
		["LLVM's libunwind (Apache-2.0 WITH LLVM-exception)", [read("libunwind/LICENSE.TXT")]],
		["Zig's compiler runtime and C library (MIT), by the Zig contributors", zigLicence.map(read)],
	];
}

const parts = runtimeParts();
for (const { name, version, license, authors, repository, manifest_path } of linkedCrates()) {
	const credit = [authors.length > 0 && `by ${authors.join(", ")}`, repository].filter(Boolean);
	parts.push([
		[`${name} ${version} (${license})`, ...credit].join(", "),
		licenceTexts(dirname(manifest_path)),
	]);
}

const texts = [...new Set(parts.flatMap(([, texts]) => texts.map((text) => text.trim())))];
console.log("pi-sbx's binaries contain the following software. The numbers refer to the texts below.\n");
for (const [title, own] of parts) {
	const numbers = new Set(own.map((text) => `[${texts.indexOf(text.trim()) + 1}]`));
	console.log(["-", title, ...numbers].join(" "));
}
for (const [index, text] of texts.entries()) console.log(`\n${"=".repeat(36)} [${index + 1}]\n\n${text}`);
