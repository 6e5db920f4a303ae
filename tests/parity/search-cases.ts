// Awkward calls to grep and find.
import { type Case, find, grep, latin1, lines, named, utf16 } from "./case.ts";

/** What both homes hold. */
export const home = { ".config/git/ignore": "*.by-git\n", ".config/fd/ignore": "*.by-fd\n" };

const both = (...paths: string[]) => paths.flatMap((path) => [grep("hit", { path }), find("", { path })]);
const ignorable = {
	...named([
		"a.git",
		"a.dot",
		"a.rg",
		"a.fd",
		"a.by-git",
		"a.by-fd",
		"keep.git",
		"top",
		"sub/top",
		"sub/b.git",
	]),
	...named(["sub/deep/c", "sub/deep/d", "built/a", "nested/a.git", "nested/a.dot"]),
	".gitignore": "*.git\r\n/top\nsub/deep/c\nbuilt/\n",
	".ignore": "*.dot\n!keep.git\n",
	".rgignore": "*.rg\n",
	".fdignore": "*.fd\n",
	"nested/.git/": "",
};

export const searchCases: Record<string, Case> = {
	"ignore files outside a repository": { files: ignorable, calls: both(".", "sub", "nested", "built") },
	"ignore files in a repository": {
		files: { ...ignorable, ".git/hit": "hit", ".git/info/exclude": "d\n", link: { link: "sub" } },
		calls: [...both(".", "sub", "sub/deep", "nested", "built", "link"), grep("hit", { glob: "*.git" })],
	},
	"ignore files of a linked worktree": {
		files: {
			"main/info/exclude": "a\n",
			"main/trees/t/commondir": "../..\n",
			...named(["tree/a", "tree/b"]),
		},
		calls: (workspace) => [
			["write", { path: "tree/.git", content: `gitdir: ${workspace}/main/trees/t\n` }],
			...both("tree"),
		],
	},
	"ignore files as people save them": {
		files: {
			...named(["bom/a", "bom/b", "latin/a", "latin/b", "tab/a", "tab/b ", "wide/a", "bad/[a", "bad/b"]),
			"bom/.ignore": "\ufeffa\r\n",
			"latin/.ignore": latin1("a\n# caf\xe9\nb\n"),
			"tab/.ignore": "a\t\nb\\ \n",
			"wide/.ignore": utf16("a\r\n"),
			"bad/.ignore": "[a\n{\nb",
		},
		calls: both("bom", "latin", "tab", "wide", "bad"),
	},
	"searches follow no link": {
		files: { "d/a": "hit", toFolder: { link: "d" }, toFile: { link: "d/a" }, broken: { link: "x" } },
		calls: both(".", "toFolder", "toFile", "broken"),
	},
	"searches show odd names": {
		files: named(["back\\slash", "..dots/a", "..b", "space ", "d /a", "d / ", "-n", "é"]),
		latin1Names: ["caf\xe9"],
		calls: [...both("."), grep("hit", { path: "back\\slash" })],
	},
	"grep decodes what is marked, and skips binary files unless named": {
		files: {
			wide: utf16("a\nhit é\n"),
			bom: "\ufeffhit\n",
			latin: latin1("hit \xe9\n"),
			binary: "a\0hit\0b\nhit\n",
			markedBinary: "\ufeffa\0hit\0b\nhit\n",
			earlyLine: "h\nit\0",
			lateNul: `hit\n${lines(20_000)}\0hit\n`,
			crlf: "hit\r\nhit\r\r\na\rhit\r",
		},
		calls: [".", "wide", "binary", "markedBinary", "lateNul"].flatMap((path) =>
			["hit", "^h", "hit$"].map((pattern) => grep(pattern, { path })),
		),
	},
	"grep's patterns and their errors": {
		files: { a: "Hit\nhit\na.b\naxb\n-n\nÉ\n\n" },
		calls: [
			"hit",
			"a.b",
			"-n",
			"é",
			"",
			"^$",
			"(",
			"[a",
			"a\nb",
			"a\\nb",
			"(?=a)",
			"(a)\\1",
			"\\x00",
			"*",
		].flatMap((pattern) =>
			[{}, { literal: true }, { ignoreCase: true }].map((options) => grep(pattern, options)),
		),
	},
	"grep's globs": {
		files: named(["a.ts", "A.TS", "src/b.ts", "pkg/src/c.ts", "d.js"]),
		calls: [
			"*.ts",
			"src/*.ts",
			"././src/*",
			"!./src",
			"!*.ts",
			"*.{ts,js}",
			"src",
			"[",
			"{a",
			"",
			"!",
			"./",
			"#",
			"/",
			"!/",
		]
			.map((glob) => grep("hit", { glob }))
			.concat([grep("hit", { path: "d.js", glob: "*.ts" }), grep("(", { glob: "[" })]),
	},
	"grep's limit and context": {
		files: { a: "x\nhit\nhit\nx\nhit\nx\nx\nx\nx\nhit\nx", b: "hit\n" },
		calls: [0, 1, 2.9, 4, 5].flatMap((limit) =>
			[-1, 0, 1, 2.5, 1e30].flatMap((context) =>
				["a", "."].map((path) => grep("hit", { path, limit, context })),
			),
		),
	},
	"grep cuts lines at 500 UTF-16 units, and all at 50 KB": {
		files: {
			long: ["h".repeat(500), "h".repeat(501), `${"h".repeat(499)}😀`, `h${"日".repeat(900)}`].join("\n"),
			many: lines(30_000, (number) => `hit ${number}`),
		},
		calls: [
			grep("h", { path: "long" }),
			grep("hit"),
			grep("h", { limit: 1e6 }),
			grep("hit", { limit: 20_000 }),
		],
	},
	"searches pass over unreadable folders": {
		files: named(["a", "closed/a", "secret"]),
		modes: { closed: 0, secret: 0 },
		calls: [grep("absent"), grep("hit", { path: "secret" }), find("*"), find("*", { path: "closed" })],
	},
	"find lists a folder that can be read but not entered": {
		files: { ...named(["shut/a", "shut/sub/b"]), "shut/.ignore": "a", "shut/link": { link: "a" } },
		modes: { shut: 0o444 },
		calls: [find("*"), find("*", { path: "shut" }), find("*", { path: "shut/sub" })],
	},
	"find's patterns": {
		files: named(["a.ts", "B.TS", "É", "é", "src/c.ts", "src/D.ts", "pkg/src/e.ts", "Up[1]/src/F.ts", "*"]),
		calls: (workspace) =>
			[
				"*.ts",
				"*.TS",
				"é",
				"É",
				"src/*.ts",
				"./src/*",
				"**/src/*.ts",
				"src/d.ts",
				"src/D.*",
				"src/",
				"src/**",
			]
				.concat("src", "", "./", "\\*", "[A-C]*", "[!a]*", "[", "src/[", "{a,B}.*", `${workspace}/src/*`)
				.flatMap((pattern) => [find(pattern), find(pattern, { path: "Up[1]" })]),
	},
	"find cuts at its limit and at 50 KB": {
		files: named(Array.from({ length: 1010 }, (_, index) => `${index % 7}/${index}`.padEnd(60, "x"))),
		calls: [undefined, 0, 2.9, 1009, 1010, 1e6].map((limit) => find("*x", { limit })),
	},
};
