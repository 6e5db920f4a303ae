// Seeded trees and calls, drawn from small pools of awkward pieces so that they often collide.
import { isUtf8 } from "node:buffer";
import { readFileSync } from "node:fs";
import { Dice } from "../support/dice.ts";
import type { Call } from "../support/index.ts";
import type { Tree } from "./twins.ts";

const words = (list: string) => list.split("|");
const FOLDERS = words("src|lib|Docs|a|a.b|a b|build|.hid|é|[x]|..d|node_modules");
const NAMES = words(
	"a.ts|b.ts|A.TS|a.txt|a.log|keep.log|README|Makefile|.env|a-b|a_b|a10|a2|é.md|É.md|it’s|e\u0301.txt|" +
		"1 PM.txt|x y.js|end |b\\c|*|{a}|..x|-n|@at|日本.txt|dot.",
);
const WORDS = words(
	'foo|Foo|bar|hit|a|b|aa|x|{|}|(a)|a.b|1|é|É|e\u0301|ß|x²|ﬁ|“q”|"q"|it’s|it\'s|a–b|a-b|😀|日本|\t|\u00a0|\ufeff|\u0085|\\|$&',
);
const IGNORE_FILES = words(".gitignore|.gitignore|.gitignore|.ignore|.rgignore|.fdignore|.git/info/exclude");
const RULES = words(
	"*.log|!keep.log|build/|/build|src|!src|a*|!a.ts|/a.ts|src/*.ts|**/lib/*.txt|lib/**|*|!*/|#a|.*|*.TS|é*|a.txt |?.ts|[ab].ts",
);
const GLOBS = words(
	"*|*.ts|*.TS|**|**/*.ts|src/*.ts|./src/*|src/|src/**|**/lib/**|*/*|a*|A*|?.ts|[a-b]*|[A-Z]*|[!a]*|*.{ts,txt}|é*|É*|" +
		"readme|README|.*|\\*|[|{a|a\\|**a||./|Docs/*|docs/*|*.log|!*.ts|!./src|build|a b/*|*.|/a.ts",
);
const PATTERNS = [
	...words(
		"^$|^a|hit$|a.b|\\bfoo\\b|\\w+ \\w+|[é😀]|\\s$|.||^.{499,}|(?i)É|\\p{Han}|(|[a|a{2}|a\\nb|(?=a)|\\1|\\x00|-n",
	),
	"foo|bar",
	"(?-u:\\xe9)",
];
const NUMBERS = [
	0,
	1,
	1,
	2,
	2,
	3,
	4,
	5,
	10,
	40,
	2000,
	2001,
	-1,
	-2,
	-100,
	0.5,
	-0.5,
	1.1,
	2.5,
	1e9,
	"2",
	null,
];

export class Random extends Dice {
	/** Every path of the tree, and of what calls may have added. */
	#files: string[] = [];
	#folders = [""];

	tree(): Tree {
		const tree = { files: {}, hardLinks: {}, modes: {} };
		const { files } = tree;
		for (let count = this.below(7); count > 0; count--) {
			const folder = `${this.pick(this.#folders)}${this.pick(FOLDERS)}/`;
			this.#folders.push(folder);
			files[folder] = "";
		}
		if (this.chance(0.5)) files[".git/HEAD"] = "foo\n";
		if (this.chance(0.25)) files[`${this.pick(this.#folders)}${this.pick([".git", ".jj"])}/`] = "";
		for (let count = this.below(5); count > 0; count--) {
			const rules = this.#several(4, () => this.pick(RULES)).join(this.pick(["\n", "\n", "\r\n"]));
			files[this.pick(this.#folders) + this.pick(IGNORE_FILES)] = rules;
		}
		for (let count = 3 + this.below(14); count > 0; count--) {
			const path = this.pick(this.#folders) + this.pick(NAMES);
			if (this.#files.includes(path)) continue;
			const earlier = this.pick(this.#files);
			this.#files.push(path);
			if (this.chance(0.1)) files[path] = { link: this.pick([...NAMES, ...FOLDERS, ".", "no/where"]) };
			else if (typeof files[earlier] === "string" && this.chance(0.05)) tree.hardLinks[path] = earlier;
			else {
				files[path] = this.#content();
				if (this.chance(0.1)) tree.modes[path] = this.pick([0o444, 0o600, 0o755, 0o666, 0o640]);
				if (this.chance(0.005)) tree.modes[path] = this.pick([0, 0o200]);
			}
		}
		const last = this.#folders.at(-1);
		if (last && this.chance(0.1)) tree.modes[last] = this.pick([0, 0o555, 0o555, 0o444, 0o311]);
		return tree;
	}

	/** An edit is made to fit what its file in `workspace` now holds. */
	call(workspace: string): Call {
		const number = (chance: number) => (this.chance(chance) ? this.pick(NUMBERS) : undefined);
		const folder = () => (this.chance(0.5) ? undefined : this.#path(this.#folders, workspace));
		const file = () => this.#path(this.#files, workspace);
		switch (this.pick(words("read|read|write|edit|edit|edit|edit|grep|grep|find|ls"))) {
			case "read":
				return ["read", { path: file(), offset: number(0.5), limit: number(0.5) }];
			case "write": {
				const fresh = this.pick(this.#folders) + this.pick(["", "", "new/", "new/er/"]) + this.pick(NAMES);
				if (this.chance(0.4)) this.#files.push(fresh);
				return ["write", { path: this.chance(0.3) ? fresh : file(), content: this.#text() }];
			}
			case "edit":
				return this.#edit(workspace);
			case "grep": {
				const pattern = this.pick(this.chance(0.6) ? WORDS : PATTERNS);
				const path = this.chance(0.2) ? file() : folder();
				const glob = this.chance(0.3) ? this.pick(GLOBS) : undefined;
				const [ignoreCase, literal] = [this.chance(0.3), this.chance(0.3)];
				return [
					"grep",
					{ pattern, path, glob, ignoreCase, literal, context: number(0.3), limit: number(0.3) },
				];
			}
			case "find":
				return ["find", { pattern: this.pick(GLOBS), path: folder(), limit: number(0.2) }];
			default:
				return ["ls", { path: folder(), limit: number(0.3) }];
		}
	}

	#edit(workspace: string): Call {
		const open = (path: string): [string, Buffer] => {
			try {
				return [path, readFileSync(`${workspace}/${path}`)];
			} catch {
				return [path, Buffer.from("?")];
			}
		};
		// The longest of a few, in which more texts are unique.
		const candidates = this.#several(4, () => open(this.pick(this.#files)));
		const [[path, bytes]] = candidates.sort(([, a], [, b]) => b.length - a.length);
		// Pi garbles these, so the table of departures has them instead.
		if (!isUtf8(bytes) || path.startsWith("@")) return ["read", { path }];
		const characters = [...bytes.toString()];
		const edits = this.#several(characters.length > 400 ? 3 : this.pick([1, 1, 2]), () => {
			const start = this.below(characters.length);
			let oldText = characters
				.slice(start, start + 1 + this.below(this.pick([8, 40, 40, 120, 300])))
				.join("");
			if (this.chance(0.2)) oldText = oldText.normalize("NFKC").replace(/[“”]/g, '"').replace(/ +$/gm, "");
			if (this.chance(0.1)) oldText = oldText.replaceAll("\n", this.pick([" \n", "\r\n"]));
			if (oldText && !oldText.trim()) oldText = `${oldText}a`;
			const lines = oldText.split("\n").flatMap((line) => {
				if (this.chance(0.5)) return [line];
				return this.pick([[], [line, line], [this.#line()], ["", line], [line + this.pick(WORDS)]]);
			});
			return { oldText, newText: this.chance(0.8) ? lines.join("\n") : this.#text(6) };
		});
		return ["edit", { path, edits }];
	}

	#path(usual: string[], workspace: string): string {
		const path = this.pick(this.chance(0.9) ? usual : [...this.#files, ...this.#folders, "missing"]);
		if (this.chance(0.8)) return path;
		const typed = path.normalize("NFC").replace("’", "'");
		const beneath = ["x", "x/y"].map((name) => `${path || "."}/${name}`);
		return this.pick([`./${path}`, `@${path}`, `no/../${path}`, `${workspace}/${path}`, typed, ...beneath]);
	}

	#content(): string | Buffer {
		const text = this.#text();
		if (this.chance(0.85)) return text;
		const at = this.below(text.length);
		return this.pick([
			Buffer.from(text, "latin1"),
			Buffer.from(`\ufeff${text}`, "utf16le"),
			Buffer.from(text).subarray(1, -2),
			Buffer.from(`${text.slice(0, at)}\0${text.slice(at)}`),
			Buffer.from(`\ufeff${text}`),
		]);
	}

	#text(most = this.pick([0, 3, 3, 12, 12, 12, 40, 40, 200, this.chance(0.1) ? 2600 : 5])): string {
		const endings = this.pick([["\n"], ["\n"], ["\n"], ["\r\n"], ["\r"], ["\n", "\r\n", "\r"]]);
		// Few distinct lines give a diff many ways to align.
		const repeated = this.chance(0.4) ? this.#several(4, () => this.#line()) : [];
		const line = () => (repeated.length > 0 && this.chance(0.85) ? this.pick(repeated) : this.#line());
		const lines = Array.from({ length: this.below(most + 1) }, () => line() + this.pick(endings));
		return lines.join("") + (this.chance(0.3) ? line() : "");
	}

	#line(): string {
		if (this.chance(0.1)) return "";
		if (this.chance(0.01)) return this.pick(WORDS).repeat(this.pick([249, 250, 500, 501])) + this.pick(WORDS);
		if (this.chance(0.0002)) return "é".repeat(25_595 + this.below(10));
		return this.#several(4, () => this.pick(WORDS)).join(" ") + (this.chance(0.1) ? " " : "");
	}

	#several<T>(most: number, make: () => T): T[] {
		return Array.from({ length: 1 + this.below(most) }, make);
	}
}
