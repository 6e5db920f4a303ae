// Awkward calls to read, write, edit and ls.
import { type Case, edit, find, grep, latin1, lines, ls, named, read, utf16, write } from "./case.ts";
import { bmp, png } from "./images.ts";

const everyTool = (path: string) => [
	read(path),
	ls(path),
	grep("hit", { path }),
	find("*", { path }),
	edit(path, ["hit", "hat"]),
	write(path),
];

/** Each text gets a file of its own and one edit call. */
function edits(...rows: [content: string, ...pairs: [string, string][]][]): Case {
	return {
		files: Object.fromEntries(rows.map(([content], index) => [`f${index}`, content])),
		calls: rows.map(([, ...pairs], index) => edit(`f${index}`, ...pairs)),
	};
}

export const fileCases: Record<string, Case> = {
	"paths are resolved by their spelling": {
		files: named(["a", "a b", "@at", " lead", "~user"]),
		calls: (workspace) =>
			["missing/../a", "a/", "@a", "@@at", "a\u2003b", " lead", " a", "~user", "", "."]
				.concat(`file://${workspace}/a%20b`, `${workspace}//a`)
				.flatMap(everyTool),
	},
	"errors have Node's wording": {
		files: { file: "hit", "folder/": "", loop: { link: "loop" }, dangling: { link: "no/where" } },
		calls: ["missing", "folder", "file/a", "file/a/b", "file/a/b/c", "loop", "loop/a", "dangling"]
			.concat("dangling/a", "dangling/a/b", "n".repeat(256))
			.flatMap(everyTool)
			.concat(everyTool("nul\0").filter(([name]) => name !== "find")),
	},
	"permissions are obeyed": {
		files: named(["read-only", "write-only", "closed/a", "fixed/a", "listed/a", "unlisted/a"]),
		modes: {
			"read-only": 0o444,
			"write-only": 0o200,
			closed: 0,
			fixed: 0o555,
			listed: 0o444,
			unlisted: 0o311,
		},
		calls: [
			...["read-only", "write-only", "closed/a", "fixed/a", "fixed/new", "listed/a", "unlisted/a"].flatMap(
				everyTool,
			),
			...["closed", "fixed", "listed", "unlisted"].flatMap((path) => [
				read(path),
				ls(path),
				edit(path, ["a", "b"]),
			]),
			write("fixed/new/deep/a"),
		],
	},
	"arguments are coerced and repaired": {
		files: { a: "1\n2\n3\n4\n" },
		calls: [
			read("a", { offset: "2", limit: null }),
			["edit", { path: "a", edits: '[{"oldText":"1","newText":"one"}]' }],
			["edit", { path: "a", edits: { oldText: "2", newText: "two" } }],
			["edit", { path: "a", oldText: "3", newText: "three" }],
			["edit", { path: "a", edits: [] }],
			["read", {}],
			write("b", "lone \udc00"),
		],
	},
	"read tries the names that macOS gives": {
		files: { "1\u202fPM.png": "1", "2\u202fam.png": "2", "e\u0301": "3", "it’s": "4", "l’e\u0301": "5" },
		calls: ["1 PM.png", "2 am.png", "é", "it's", "l'é"].flatMap((path) => [
			read(path),
			edit(path, ["1", "2"]),
		]),
	},
	"read takes any offset and limit": {
		files: { a: "1\n2\n3\n", empty: "" },
		calls: [undefined, 0, 1, 1.1, 2.5, 4, 5, -1, 1e21].flatMap((offset) =>
			[undefined, 0, 3, 4, -1, -2, -9, 0.5, -0.5, 1.7].flatMap((limit) => [
				read("a", { offset, limit }),
				read("empty", { offset, limit }),
			]),
		),
	},
	"read cuts at 2000 lines and at 50 KB": {
		files: {
			lines2000: lines(2000),
			lines2001: lines(2001),
			blank: "\n".repeat(2002),
			fits: "x".repeat(51_200),
			fitsButForItsEnding: `${"x".repeat(51_200)}\n`,
			thenBlank: `${"x".repeat(51_200)}\n\n`,
			tie: `${"x".repeat(51_456)}\nb`,
			grows: latin1(`${"\xff".repeat(17_067)}\nb`),
			wide: lines(30_000, (number) => `${number} 日本語😀 ${"é".repeat(number % 23)}`),
		},
		calls: "lines2000 lines2001 blank fits fitsButForItsEnding thenBlank ./tie grows wide"
			.split(" ")
			.flatMap((path) =>
				[{}, { offset: 2 }, { limit: 2001 }, { limit: -1 }].map((range) => read(path, range)),
			)
			.concat([read("wide", { offset: 20_000, limit: 50 }), read("wide", { offset: 5000.5 })]),
	},
	"read shows any bytes": {
		files: { bom: "\ufeffa\r\nb\r", binary: latin1("a\0\xe9\xf0\x9f\n\xe2\x82"), wide: utf16("a\n") },
		calls: [read("bom"), read("binary"), read("wide"), read("/proc/sys/kernel/ostype"), read("/dev/null")],
	},
	"read tells images by their content": {
		files: {
			small: png(2, 2),
			large: png(2400, 10),
			animated: png(2, 2, { animated: true }),
			corrupt: png(2, 2).subarray(0, 40),
			bitmap: bmp(),
			oddBitmap: bmp(7),
			"text.png": "BM is how this text starts, and it goes on for a while",
			jpeg: latin1("\xff\xd8\xff\xe0"),
			jpegLs: latin1("\xff\xd8\xff\xf7"),
			gif: "GIF89a",
			webp: "RIFF....WEBP",
		},
		calls: "small large animated corrupt bitmap oddBitmap text.png jpeg jpegLs gif webp"
			.split(" ")
			.map((path) => read(path, { offset: 1 })),
	},
	"write and edit keep modes and links": {
		files: {
			...named(["script", "private", "one", "d/target"]),
			link: { link: "d/target" },
			new: { link: "d/new" },
		},
		hardLinks: { two: "one" },
		modes: { script: 0o775, private: 0o600 },
		calls: ["script", "private", "two", "link", "new", "./made/on/the way", "/dev/null"].flatMap((path) => [
			write(path, "a longer text\n"),
			edit(path, ["longer ", ""]),
			write(path, ""),
		]),
	},
	"edit keeps line endings": edits(
		["a\r\nb\nc\r\n", ["a", "x"]],
		["a\r\nb\nc\r\n", ["a", "x\ny"]],
		["a\r\nb\nc\r\n", ["b\r\nc", "x\ny\nz"]],
		["a\rb\rc", ["b", "x\ny"]],
		["a\r\nb", ["b", "x\ny"]],
		["a\rb\nc\n", ["b", ""]],
		["a\rb\n", ["b", "\nb"]],
		["\ufeffa\nb", ["a", "x"], ["b", "y\n"]],
		["a\n", ["a\n", ""]],
	),
	"edit matches loosely": edits(
		["a \nb \nc\n", ["b\nc", "x"]],
		["x² = “q” \ny² = 1\nz²\n", ['"q"', "r"], ["= 1", "= 2"]],
		["a\u00a0b – c\ufeff\nd\u0085\n", ["a b - c\nd", "x"]],
		["a’ b’ c’ \r\nd\r\n", ["a'", "1"], ["c'", "3"]],
		["foo bar\nfoo_x", ["foo ", "x"]],
		["aaa", ["aa", "b"]],
		["e\u0301 x", ["e", "o"]],
	),
	"edit says why it refuses": edits(
		["ab", ["", "x"]],
		["ab", ["a", "x"], ["", "x"]],
		["ab", ["c", "x"]],
		["ab", ["a", "x"], ["c", "x"]],
		["a a a", ["a", "x"]],
		["b a a", ["b", "x"], ["a", "x"]],
		["abc", ["bc", "x"], ["ab", "x"]],
		["ab", ["a", "a"]],
		["ab", ["a", ""], ["b", "ab"]],
		["\ufeffab", ["\ufeffa", "x"]],
	),
	"edit's diff is aligned and cut into hunks as Pi's": edits(
		...[1, 8, 9, 10, 64, 65, 66, 67].map((gap) => [
			lines(200),
			["line 50\n", "x\ny\n"],
			[`line ${50 + gap}\n`, ""],
		]),
		[`top\n${"}\n".repeat(80)}end`, ["top\n}\n", "top\n"]],
		["a\nb\nc\na\nb\nb\na\n", ["a\nb\nc\na\nb\nb\na\n", "c\nb\na\nb\na\nc\n"]],
		[lines(8), ["line 8\n", lines(3000)]],
		[lines(400), [lines(400), lines(400, (number) => `line ${(number * 7) % 401}`)]],
	),
	"ls sorts by locale, and leaves out what it cannot stat": {
		files: {
			...named("_a -a .a @x ~x 1 a a_b a-b a.b a10 a2 ab B b e é z".split(" ")),
			"folder/": "",
			linked: { link: "folder" },
			zz: { link: "nowhere" },
		},
		latin1Names: ["caf\xe9"],
		calls: [ls("folder"), ...[undefined, 0, -1, 2.9, 19, 20, 21].map((limit) => ls(undefined, { limit }))],
	},
	"ls cuts at 500 entries and at 50 KB": {
		files: named(Array.from({ length: 520 }, (_, index) => `${index}`.padEnd(110, "x"))),
		calls: [ls(), ls(".", { limit: 1000 }), ls(".", { limit: 100 })],
	},
};
