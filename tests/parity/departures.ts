// Where our result is not Pi's, on purpose. docs/tools.md gives the reasons.
import type { Call } from "../support/index.ts";
import { bash, edit, find, grep, latin1, named, read, utf16, write } from "./case.ts";
import type { Tree } from "./twins.ts";

interface Departure extends Tree {
	call: Call;
	text: string | RegExp;
	/** What the file `a` then holds, as Latin-1. */
	after?: string;
}

const replaced = "Successfully replaced 1 block(s) in a.";

export const departures: Record<string, Departure> = {
	"an edit keeps bytes that are not UTF-8": {
		files: { a: latin1("caf\xe9\nx\n") },
		call: edit("a", ["x", "y"]),
		text: replaced,
		after: "caf\xe9\ny\n",
	},
	"an edit does not mix UTF-8 into Latin-1": {
		files: { a: latin1("caf\xe9\nx\n") },
		call: edit("a", ["x", "é"]),
		text: /It is not UTF-8/,
		after: "caf\xe9\nx\n",
	},
	"an edit refuses UTF-16": {
		files: { a: utf16("x") },
		call: edit("a", ["x", "yy"]),
		text: /It is UTF-16/,
		after: "\xff\xfex\0",
	},
	"white space alone is matched exactly": {
		files: { a: "one\ttwo\n" },
		call: edit("a", ["\t", " "]),
		text: replaced,
		after: "one two\n",
	},
	"white space that is absent is not inserted": {
		files: { a: "x" },
		call: edit("a", [" ", "y"]),
		text: /^Could not find the exact text/,
		after: "x",
	},
	"a loose edit works above a last line of spaces": {
		files: { a: "x \ny\n  " },
		call: edit("a", ["x\ny", "z"]),
		text: replaced,
		after: "z\n  ",
	},
	"a fractional offset at a long line gets the hint": {
		files: { a: "x".repeat(60_000) },
		call: read("a", { offset: 1.5 }),
		text: "[Line 1 is 58.6KB, exceeds 50.0KB limit. Use bash: sed -n '1p' a | head -c 51200]",
	},
	"read tries a name with an unusual space as it is": {
		files: { "b\u3000c": "exact", "b c": "plain" },
		call: read("b\u3000c"),
		text: "exact",
	},
	"read tries such a name decomposed too": {
		files: { "e\u0301\u3000c": "exact" },
		call: read("é\u3000c"),
		text: "exact",
	},
	"write makes no second file for such a name": {
		files: { a: "old", "b\u00a0c": { link: "a" } },
		call: write("b\u00a0c", "new"),
		text: "Successfully wrote to b\u00a0c",
		after: "new",
	},
	"write gives a new file the name that was asked for": {
		call: write("b\u3000c/d\u2003e"),
		text: "Successfully wrote to b\u3000c/d\u2003e",
	},
	"edit finds such a name, in a folder that has plain spaces": {
		files: { a: "x", "b c/d\u202fe": { link: "../a" } },
		call: edit("b\u2003c/d\u202fe", ["x", "y"]),
		text: /^Successfully replaced/,
		after: "y",
	},
	"grep searches such a folder": {
		files: named(["b\u3000c/d"]),
		call: grep("hit", { path: "b\u3000c" }),
		text: "d:1: hit",
	},
	"find searches such a folder": {
		files: named(["b\u3000c/d"]),
		call: find("*", { path: "b\u3000c" }),
		text: "d",
	},
	"ls lists such a folder": { files: named(["b\u3000c/d"]), call: ["ls", { path: "b\u3000c" }], text: "d" },
	"a failed write leaves no folder": { call: write(`a/${"n".repeat(256)}`), text: /^ENAMETOOLONG/ },
	"an unreadable folder does not discard grep's matches": {
		files: named(["b", "closed/c"]),
		modes: { closed: 0 },
		call: grep("hit"),
		text: "b:1: hit\n\n[Could not search ./closed: Permission denied (os error 13)]",
	},
	"a bad glob in an ignore file above does not fail grep": {
		files: { ".ignore": "{\n", "sub/b": "hit" },
		call: grep("hit", { path: "sub" }),
		text: "b:1: hit",
	},
	"grep shows a line that holds U+2028": {
		files: { b: "hit\u2028\n" },
		call: grep("hit"),
		text: "b:1: hit\u2028",
	},
	"find counts a name with a line break once": {
		files: named(["b\nc"]),
		call: find("b*", { limit: 1 }),
		text: "b\nc",
	},
	"find takes any limit": { files: named(["b"]), call: find("b", { limit: 1e30 }), text: "b" },
	"a NUL in a search's argument is not blamed on a command line": {
		call: find("\0"),
		text: "No files found matching pattern",
	},
	"grep in a closed folder is not blamed on starting rg": {
		files: named(["closed/b"]),
		modes: { closed: 0 },
		call: grep("hit", { path: "closed" }),
		text: "rg: .: Permission denied (os error 13)",
	},
	"a command of any length runs": { call: bash(`: ${"x".repeat(140_000)}; echo ran`), text: "ran\n" },
	"a command can open /dev/stderr": { call: bash("echo said > /dev/stderr"), text: "said\n" },
};
