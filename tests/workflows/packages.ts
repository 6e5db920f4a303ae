// Publishes a package named `greet` on the site, in each registry's format.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { type Files, succeed, type World, writeFiles } from "../support/index.ts";
import type { Site } from "./site.ts";

const digest = (algorithm: string, bytes: Uint8Array | string, encoding: "hex" | "base64" = "hex") =>
	createHash(algorithm).update(bytes).digest(encoding);

export async function archive(world: World, format: "tar" | "zip", files: Files): Promise<Buffer> {
	const options = {
		cwd: world.folder(`archive-${digest("sha1", JSON.stringify(files))}`, files),
		env: world.env,
	};
	const zip =
		"import sys, zipfile\nwith zipfile.ZipFile('out', 'w') as z:\n for f in sys.argv[1:]: z.write(f)";
	if (format === "tar") await succeed("tar", ["-czf", "out", ...Object.keys(files)], options);
	else await succeed("python3", ["-c", zip, ...Object.keys(files)], options);
	return readFileSync(join(options.cwd, "out"));
}

/** Its install script leaves a file named `script-ran`. Returns the registry's URL. */
export async function publishToNpm(world: World, site: Site): Promise<string> {
	const manifest = {
		name: "greet",
		version: "1.0.0",
		bin: { greet: "index.js" },
		scripts: { postinstall: "touch script-ran" },
	};
	const tarball = await archive(world, "tar", {
		"package/package.json": JSON.stringify(manifest),
		"package/index.js": '#!/usr/bin/env node\nconsole.log("hello from npm");\n',
	});
	const dist = {
		tarball: `${site.url}/npm/greet.tgz`,
		integrity: `sha512-${digest("sha512", tarball, "base64")}`,
	};
	const versions = { "1.0.0": { ...manifest, dist } };
	writeFiles(site.folder, {
		"npm/greet.tgz": tarball,
		"npm/greet": JSON.stringify({
			name: "greet",
			"dist-tags": { latest: "1.0.0" },
			time: { "1.0.0": "2020-01-01T00:00:00Z" },
			versions,
		}),
	});
	return `${site.url}/npm/`;
}

export async function publishToPypi(world: World, site: Site): Promise<string> {
	const files = {
		"greet.py": 'def main():\n    print("hello from PyPI")\n',
		"greet-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
		"greet-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"greet-1.0.dist-info/entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
	};
	const record = "greet-1.0.dist-info/RECORD";
	const listed = [...Object.keys(files), record].map((name) => `${name},,\n`).join("");
	const [name, wheel] = [
		"greet-1.0-py3-none-any.whl",
		await archive(world, "zip", { ...files, [record]: listed }),
	];
	writeFiles(site.folder, {
		[`simple/greet/${name}`]: wheel,
		"simple/greet/index.html": `<!DOCTYPE html><a href="${name}#sha256=${digest("sha256", wheel)}">${name}</a>`,
	});
	return `${site.url}/simple/`;
}

export async function publishToCargo(world: World, site: Site): Promise<string> {
	const crate = await archive(world, "tar", {
		"greet-1.0.0/Cargo.toml": '[package]\nname = "greet"\nversion = "1.0.0"\nedition = "2021"\n',
		"greet-1.0.0/src/lib.rs": 'pub const TEXT: &str = "hello from Cargo";\n',
	});
	const entry = { name: "greet", vers: "1.0.0", deps: [], cksum: digest("sha256", crate), features: {} };
	writeFiles(site.folder, {
		"cargo/config.json": JSON.stringify({ dl: `${site.url}/cargo/crates` }),
		"cargo/gr/ee/greet": JSON.stringify(entry),
		"cargo/crates/greet/1.0.0/download": crate,
	});
	return `sparse+${site.url}/cargo/`;
}

export async function publishToGo(world: World, site: Site): Promise<string> {
	const [name, mod] = ["example.test/greet", "module example.test/greet\n"];
	writeFiles(join(site.folder, "go", name, "@v"), {
		list: "v1.0.0\n",
		"v1.0.0.info": '{"Version":"v1.0.0"}',
		"v1.0.0.mod": mod,
		"v1.0.0.zip": await archive(world, "zip", {
			[`${name}@v1.0.0/go.mod`]: mod,
			[`${name}@v1.0.0/greet.go`]: 'package greet\n\nconst Text = "hello from Go"\n',
		}),
	});
	return `${site.url}/go`;
}

/** A jar with `greeting.txt`, and `parent`, whose POM has the property `greeting`. */
export async function publishToMaven(world: World, site: Site): Promise<string> {
	const pom = (name: string, rest = "") =>
		`<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId><artifactId>${name}</artifactId><version>1.0</version>${rest}</project>`;
	const files = {
		"greet/1.0/greet-1.0.pom": pom("greet"),
		"greet/1.0/greet-1.0.jar": await archive(world, "zip", { "greeting.txt": "hello from Maven\n" }),
		"parent/1.0/parent-1.0.pom": pom(
			"parent",
			"<packaging>pom</packaging><properties><greeting>hello from Maven</greeting></properties>",
		),
	};
	for (const [name, content] of Object.entries(files))
		writeFiles(join(site.folder, "maven/test"), {
			[name]: content,
			[`${name}.sha1`]: digest("sha1", content),
		});
	return `${site.url}/maven`;
}
