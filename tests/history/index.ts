// What the tests of checkpoints and copies share.
import assert from "node:assert/strict";
import { lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { LOCAL, succeeds } from "../local/index.ts";
import type { World } from "../support/index.ts";
import { ALL_TOOLS } from "../support/main-job.ts";
import type { Dialog, Pi } from "../support/pi.ts";

/** Each path with its mode and its content, byte for byte. The built-in sandbox's mount points are left out. */
export function tree(folder: string, skipped = /^\.pi$|^\.git$/): Record<string, string> {
	const entries: Record<string, string> = {};
	const visit = (relative: string) => {
		const path = (name: string) => Buffer.concat([Buffer.from(`${folder}/`), Buffer.from(name, "latin1")]);
		for (const name of readdirSync(path(relative), "latin1").map((name) => relative + name)) {
			if (skipped.test(name) || name.endsWith("/.pi-sbx")) continue;
			const found = lstatSync(path(name));
			const content = found.isSymbolicLink()
				? readlinkSync(path(name), "latin1")
				: found.isFile() && readFileSync(path(name), "latin1");
			entries[name] = `${found.mode.toString(8)} ${content}`;
			if (found.isDirectory()) visit(`${name}/`);
		}
	};
	visit("");
	return entries;
}

/** Runs a slash command, and gives these answers to its questions. Returns them, and its last notice. */
export async function answering(pi: Pi, line: string, ...answers: boolean[]) {
	const [dialogs, notices] = [pi.dialogs.length, pi.notices.length];
	const done = pi.command(line);
	const asked: Dialog[] = [];
	for (const answer of answers) {
		const dialog = await Promise.race([
			pi.watch(() => pi.dialogs[dialogs + asked.length], "a question"),
			done,
		]);
		assert.equal(dialog?.method, "confirm", `${line} said: ${pi.notices.at(-1)?.message}`);
		asked.push(dialog);
		dialog.answer(answer);
	}
	await done;
	const said = pi.notices.slice(notices).at(-1)?.message ?? "";
	return { said, questions: asked.map(({ title, message }) => `${title}\n${message}`) };
}

/** A Pi that works on a private copy. */
export async function copyingPi(world: World, which = "local", args: string[] = [], env = {}): Promise<Pi> {
	const selection = which === "local" ? LOCAL : ["--sbx", which, ...ALL_TOOLS];
	return (await world.startPi({ args: [...selection, "--sbx-copy=on", ...args], env })).ready(
		`${which} (copy)`,
	);
}

export function toldToModel(pi: Pi): string {
	return JSON.stringify(pi.seenByModel.messages);
}

/** The main job of a copy, for any kind of sandbox: work, review, a merge with the user's edit, apply and undo. */
export async function workOnCopy(world: World, pi: Pi): Promise<void> {
	world.write({ "poem.txt": "one\ntwo\nthree\nfour\nfive\n", "old.txt": "old\n" });
	await succeeds(
		pi,
		"sed -i s/one/ONE/ poem.txt && rm old.txt && printf '#!/bin/sh\\n' >run && chmod +x run",
	);
	await pi.call("write", { path: world.path("src/new.txt"), content: "new\n" });
	// It waits for the turn's last checkpoint, which would take an edit this quick for the turn's.
	await pi.command("/sbx copies");
	world.write({ "poem.txt": "one\ntwo\nthree\nfour\nFIVE\n" });
	const before = tree(world.workspace);
	assert.deepEqual([before.run, before.src, before["old.txt"]], [undefined, undefined, "100644 old\n"]);
	assert.equal(await succeeds(pi, "cat poem.txt src/new.txt"), "ONE\ntwo\nthree\nfour\nFIVE\nnew");

	assert.match(
		(await answering(pi, "/sbx diff")).said,
		/-old\n.*-one\n\+ONE\n.*new file mode 100755.*\+new\n/s,
	);
	const { questions } = await answering(pi, "/sbx apply", true);
	assert.match(
		questions[0],
		/Apply 4 changes.*delete +old.txt.*change +poem.txt.*create +run.*create +src\/new.txt/s,
	);
	const { "old.txt": _, ...kept } = before;
	assert.deepEqual(tree(world.workspace), {
		...kept,
		"poem.txt": "100644 ONE\ntwo\nthree\nfour\nFIVE\n",
		run: "100755 #!/bin/sh\n",
		src: "40755 false",
		"src/new.txt": "100644 new\n",
	});
	assert.match((await answering(pi, "/sbx diff")).said, /no unapplied change/);

	await answering(pi, "/sbx undo", true);
	assert.deepEqual(tree(world.workspace), before);
	assert.match((await answering(pi, "/sbx diff src")).said, /\+new\n$/);
	await answering(pi, "/sbx undo", true);
	assert.equal(await succeeds(pi, "test ! -e src && cat poem.txt"), "ONE\ntwo\nthree\nfour\nFIVE");
}
