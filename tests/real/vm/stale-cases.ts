// What the host does to files that the guest has just looked at, and the call that follows.
import { edit, find, grep, ls, read, write } from "../../parity/case.ts";
import type { Call } from "../../support/index.ts";

export interface StaleCase {
	/** A shell line, run on the host. */
	change: string;
	calls: Call[];
}

/** The tree that each case starts from. */
export const TREE = {
	f: "one\ntwo\n",
	other: "other\n",
	"d/x": "one\n",
	"d/.ignore": "hidden\n",
	"d/hidden": "one\n",
	"e/x": "one, in e\n",
	link: { link: "d" },
	"file-link": { link: "d/x" },
};

/** A command that fills the guest's cache with every name, size, listing and page. */
export const LOOK = "ls -lRL .; grep -R '' .; test -e new";

const EDIT_F = edit("f", ["one", "1"]);
const ON_F = [read("f"), grep("o", { path: "f" }), grep("o"), EDIT_F, write("f")];
const ON_D = [
	read("d/x"),
	ls("d"),
	find("*"),
	grep("one"),
	edit("d/x", ["one", "1"]),
	write("d/x"),
	write("d/y"),
];

export const STALE_CASES: Record<string, StaleCase> = {
	"saves by rename": { change: "printf 'one\\nhost\\n' >t; mv t f", calls: ON_F },
	"saves, and keeps the old file as a backup": { change: "mv f f~; printf 'one\\nhost\\n' >f", calls: ON_F },
	"appends a line": { change: "echo more >>f", calls: ON_F },
	"shortens a file": { change: "echo one >f", calls: ON_F },
	"rewrites a file with the same size and time": {
		change: "touch -r f other; printf 'one\\nooo\\n' >f; touch -r other f",
		calls: ON_F,
	},
	"removes a file": { change: "rm f", calls: [read("f"), ls(), EDIT_F, write("f")] },
	"makes a file": { change: "echo one >new", calls: [read("new"), ls(), find("n*"), write("new")] },
	"changes a mode": { change: "chmod 750 f", calls: [EDIT_F, write("f")] },
	"links a file": { change: "ln f twin", calls: [EDIT_F] },
	"puts a link in a file's place": { change: "ln -sf e/x f", calls: [read("f"), EDIT_F, write("f")] },
	"puts a folder in a file's place": { change: "rm f; mkdir f", calls: [read("f"), ls("f"), write("f/y")] },
	"removes and remakes a folder": { change: "rm -r d; mkdir d; echo one again >d/x", calls: ON_D },
	"moves a folder away and makes another": { change: "mv d old; mkdir d; echo one again >d/x", calls: ON_D },
	"removes a folder": { change: "rm -r d", calls: [ls(), ls("d"), write("d/y"), write("d/deep/y")] },
	"turns a link to another folder": {
		change: "ln -sfn e link",
		calls: [read("link/x"), edit("link/x", ["one", "1"]), write("link/y")],
	},
	"replaces the folder that a link leads into": {
		change: "mv d old; mv e d",
		calls: [read("link/x"), read("file-link"), edit("file-link", ["one", "1"])],
	},
	"changes an ignore file": {
		change: "echo x >t; mv t d/.ignore",
		calls: [grep("one"), find("*", { path: "d" })],
	},
};
