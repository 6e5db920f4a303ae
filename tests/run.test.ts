// `pi-sbx run` and `pi-sbx shell`. tests/kinds/conformance.ts runs a program in each kind too.
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { describe, test } from "node:test";
import { AS_ORDINARY_USER, controllerWith, makeRepository, setPolicy } from "./local/index.ts";
import { resolving, startServer } from "./local/servers.ts";
import { lastLog, piSbx, piSbxSays, startPiSbx } from "./support/command-line.ts";
import { controller, root, signal, until, World, writeFiles } from "./support/index.ts";
import { Terminal } from "./support/terminal.ts";

const RUN = ["run", "--sbx", "local", "--"];

/** A user's bash on a terminal, with `pi-sbx` on its PATH, and a server for one.test that is not allowed yet. */
async function atTerminal(t) {
	const world = new World(t, { sbx: false });
	const { port } = await startServer(world, (_, response) => response.end("from the server\n"));
	setPolicy(world, { network: { allowedDomains: ["127.0.0.1"] } });
	Object.assign(world.env, resolving(world, ["one.test"]), { PI_SBX_SANDBOX: "local", PS1: "host$ " });
	writeFiles(world.bin, { "pi-sbx": { link: `${root}/bin/pi-sbx` } });
	const terminal = new Terminal(
		world,
		{ words: ["env", "PS1=host$ ", "bash", "--norc"] },
		{ columns: 150, rows: 40 },
	);
	await terminal.until(/host\$/);
	return { world, terminal, curl: `curl -fsS http://one.test:${port}/` };
}

describe("pi-sbx run", { concurrency: 2 }, () => {
	test("ends with the program's status, or with one of its own", async (t) => {
		const world = new World(t, {
			sbx: false,
			files: { "plain.txt": "text", crlf: "#!/bin/sh\r\n", bare: { content: "exit $1", mode: 0o755 } },
		});
		Object.assign(world.env, controllerWith(world, AS_ORDINARY_USER));
		for (const [args, code, stderr, env] of [
			[[...RUN, "sh", "-c", "exit 3"], 3, /^$/],
			[["run", "--sbx=local", "sh", "-c", "exit 4", "--help"], 4, /^$/],
			[[...RUN, "sh", "-c", "kill -KILL $$"], 137, /^$/],
			[[...RUN, "no such program"], 127, /no such program: not found in the sandbox/],
			[[...RUN, "touch ran; true"], 127, /not found/],
			[[...RUN, "./crlf"], 127, /its interpreter is not in the sandbox/],
			[[...RUN, "./bare", "5"], 5, /^$/],
			[[...RUN, "./plain.txt"], 126, /Permission denied/],
			[["run", "--sbx=local", "--sbx-cwd=/missing", "touch", "ran"], 125, /did not run.*\/missing/s],
			[["run", "--sbx=off", "touch", "ran"], 125, /did not run. "off" means no sandbox/],
			[["run", "touch", "ran"], 125, /"host" means no sandbox/, { PI_SBX_SANDBOX: "host" }],
			[[...RUN, "touch", "ran"], 125, /allows only sandbox box/, { PI_SBX_REQUIRED_SANDBOX: "box" }],
			[["run", "touch", "ran"], 125, /did not run. sbx was not found/],
			[["run", "--sbx=local"], 125, /required arguments/],
			[["run", "--loud", "true"], 125, /unexpected argument/],
			[["shell", "--sbx=local"], 125, /needs a terminal/],
		]) {
			const result = await piSbx(world, args, { env });
			assert.match(result.stderr, stderr, args.join(" "));
			assert.deepEqual([args, result.code, result.stdout], [args, code, ""]);
		}
		setPolicy(world, "{ not valid");
		assert.equal((await piSbx(world, [...RUN, "touch", "ran"])).code, 125);
		assert.equal(existsSync(world.path("ran")), false);
	});

	test("is under the policy, adds nothing to the output, and keeps what it had to say for the log", async (t) => {
		const policy =
			'{ "filesystem": { "denyRead": [".env"] }, "network": { "allowedDomains": ["one.test"] } }';
		const world = new World(t, { files: { ".env": "hidden", ".pi/sandbox.json": policy } });
		const script = "cat .env 2>&1; curl -so /dev/null -w '%{http_code}' http://one.test; echo x >.envrc";
		assert.deepEqual(await piSbx(world, [...RUN, "sh", "-c", script]), {
			code: 0,
			stdout: "cat: .env: Permission denied\n403",
			stderr: "",
		});
		const log = await piSbxSays(world, "log");
		assert.match(
			log,
			/warning: .pi\/sandbox.json is not approved.*\n.*refused one.test:80.*\n.*hides \.env.*\n.*can run code.*\.envrc/,
		);

		await piSbxSays(world, ...RUN, "sh", "-c", "echo lost >../out.txt");
		assert.match(await piSbxSays(world, "log"), /warning: .*out\.txt/);
		await makeRepository(world);
		await piSbxSays(world, ...RUN, "git", "config", "core.hooksPath", ".husky");
		assert.match(await piSbxSays(world, "log"), /warning: .*only in the sandbox.*core\.hookspath/);
	});

	test("passes on arguments that are no text, and is a good part of a pipeline", async (t) => {
		const world = new World(t);
		const shell = (script: string) =>
			world.run("bash", ["-c", script, controller, ...RUN], { detached: true });
		assert.equal((await shell(`"$0" "$@" printf %s $'\\xff\\xfe' | od -An -tx1`)).stdout, " ff fe\n");
		assert.deepEqual(await shell(`"$0" "$@" yes | head -n 1; echo "\${PIPESTATUS[0]}"`), {
			code: 0,
			stdout: "y\n141\n",
			stderr: "",
		});
		assert.equal((await shell(`yes | "$0" "$@" head -n 2`)).stdout, "y\ny\n");
		const slowly = await shell(`"$0" "$@" head -c 3000000 /dev/zero | (sleep 1.5; wc -c)`);
		assert.equal(slowly.stdout, "3000000\n");
		const inTurn = await shell(
			`"$0" "$@" sh -c 'for n in $(seq 50); do echo $n; echo $n >&2; done' 2>&1 | uniq | wc -l`,
		);
		assert.equal(inTurn.stdout, "50\n");
		assert.equal(
			(await shell(`"$0" "$@" bash -c 'exec > >(cat; sleep 0.2; seq 400000)' | wc -l`)).stdout,
			"400000\n",
		);
		assert.equal((await shell(`"$0" "$@" sh -c 'sleep 607 & echo left'`)).stdout, "left\n");
		assert.match(await piSbxSays(world, "log"), /background job still had the program's output open/);
		assert.match((await shell(`"$0" "$@" cat </`)).stderr, /input could not be read: Is a directory/);
		const full = await shell(`"$0" "$@" echo lost >/dev/full`);
		assert.match(full.stderr, /output could not be written: No space left/);
		assert.equal(full.code, 255);
	});

	test("passes on each signal, and takes the program along when it is killed", async (t) => {
		const world = new World(t);
		const names = ["HUP", "INT", "QUIT", "USR1", "USR2", "TERM"];
		// A handler would miss a signal that came just before Python went back to sleep.
		const script = `import signal, sys
wanted = [signal.Signals["SIG" + name] for name in sys.argv[1:]]
assert signal.SIG_IGN not in map(signal.getsignal, wanted) and not signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while True: print(signal.sigwait(wanted).name[3:], flush=True)`;
		const child = startPiSbx(world, [...RUN, "python3", "-c", script, ...names]);
		assert.equal(String((await once(child.stdout, "data"))[0]).trim(), "ready");
		let seen = "";
		child.stdout.on("data", (bytes) => {
			seen += bytes;
		});
		for (const name of names) {
			child.kill(`SIG${name}`);
			await until(() => seen.endsWith(`${name}\n`));
		}
		const program = world.processes().find(({ command }) => /^\S*python3 -c/.test(command));
		child.kill("SIGKILL");
		await until(() => !existsSync(`/proc/${program.pid}`));
	});

	test("dies of an interrupt that ended its program, so that a script ends too", async (t) => {
		const child = startPiSbx(new World(t), [...RUN, "sh", "-c", "echo ready; exec sleep 605"]);
		await once(child.stdout, "data");
		child.kill("SIGINT");
		assert.deepEqual(await once(child, "exit"), [null, "SIGINT"]);
	});

	test("leaves a signal ignored that its caller ignores", async (t) => {
		const script = `trap "" INT HUP; "$0" "$@" sh -c 'touch ready; exec sleep 606' &
			until [ -e ready ]; do sleep 0.05; done; kill -INT $!; kill -HUP $!; kill -TERM $!; wait $!`;
		const { code } = await new World(t).run("bash", ["-c", script, controller, ...RUN], { detached: true });
		assert.equal(code, 143);
	});

	test("says so when the connection is lost, and never runs the program again", async (t) => {
		const world = new World(t);
		world.sbx.create();
		const child = startPiSbx(world, ["run", "sh", "-c", "echo once >>log; echo started; sleep 605"]);
		await once(child.stdout, "data");
		signal(world.sbx.invocations("exec")[0].pid);
		const [stderr, [code]] = await Promise.all([text(child.stderr), once(child, "close")]);
		assert.match(stderr, /interrupted, and may have made changes/);
		assert.deepEqual([code, world.read("log")], [255, "once\n"]);
	});

	test("asks on the terminal, whatever its streams are, and takes no earlier key for an answer", async (t) => {
		const { world, terminal, curl } = await atTerminal(t);
		terminal.press(`pi-sbx run ${curl} </dev/null >out 2>err; echo "status $?"`, "Enter", "5", "Enter");
		await terminal.until(/wants to reach one.test.*Command: curl.*2\. Allow once.*Type a number/s);
		terminal.press("2", "Enter");
		await terminal.until(/status 0/);
		assert.deepEqual([world.read("out"), world.read("err")], ["from the server\n", ""]);
		const [approval] = await lastLog(world);
		assert.deepEqual([approval.event, approval.duration], ["approval", "once"]);

		terminal.press("clear; pi-sbx allow one.test", "Enter");
		await terminal.until(
			/Let the built-in sandbox reach one.test\?\s+1. No\s+2. For this project.*Type a number/s,
		);
		terminal.press("2", "Enter");
		await terminal.until(/Allowed for this project/);
	});

	test("is a job like any other for Ctrl-Z, bg and Ctrl-C", async (t) => {
		const { world, terminal } = await atTerminal(t);
		const state = () => {
			const { pid } = world.processes().find(({ command }) => command === "sleep 608") ?? {};
			return pid && /\) (\w)/.exec(readFileSync(`/proc/${pid}/stat`, "utf8"))[1];
		};
		terminal.press("pi-sbx run sleep 608", "Enter");
		await until(() => state() === "S");
		terminal.press("C-z");
		await terminal.until(/Stopped/);
		await until(() => state() === "T");
		terminal.press("bg", "Enter");
		await until(() => state() === "S");
		terminal.press('kill %1; wait %1; echo "status $?"', "Enter");
		await terminal.until(/status 143/);

		terminal.press('clear; for n in 1 2; do pi-sbx run sleep 608; echo "went on $n"; done', "Enter");
		await until(() => state() === "S");
		terminal.press("C-c");
		await terminal.until(/\^C\s+host\$\s*$/);
	});

	test("a shell has a terminal of its own, follows its size, and gives the user's back as it was", async (t) => {
		const { terminal, curl } = await atTerminal(t);
		terminal.press('modes=$(stty -g); pi-sbx shell; echo "status $? $(stty -g | grep -cxF $modes)"', "Enter");
		await terminal.until(/status \$\?.*\n.*[$#] \s*$/s);
		terminal.press("echo $(stty size) $(tty) $(ls /.pi-sbx/pi-sbx-worker)", "Enter");
		await terminal.until(/^40 150 \/dev\/pts\/0 \/.pi-sbx\/pi-sbx-worker/m);
		terminal.resize(120, 30);
		terminal.press(
			'until [ "$(stty size)" = "30 120" ]; do sleep 0.1; done; echo re""sized; sleep 606',
			"Enter",
		);
		await terminal.until(/resized/);
		terminal.press("C-c");
		await terminal.until(/\^C/);
		terminal.press(curl, "Enter");
		await terminal.until(/wants to reach one.test.*Command: the shell.*Type a number/s);
		terminal.press("2", "Enter");
		await terminal.until(/from the server/);
		terminal.press("exit 9", "Enter");
		await terminal.until(/status 9 1/);
	});
});

test("the completions offer each command and option that is meant for users", async (t) => {
	const world = new World(t);
	const complete = `source <("$0" completions bash); COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
		_pi__sbx pi-sbx "\${@: -1}" "\${@: -2:1}"; echo "\${COMPREPLY[*]}"`;
	const offered = async (...words: string[]) =>
		(await world.run("bash", ["-c", complete, controller, "pi-sbx", ...words])).stdout.trim();
	assert.equal(await offered("s"), "shell");
	assert.equal(await offered("allow", "--"), "--project --always --write --sbx --help");
	assert.match(await piSbxSays(world, "completions", "zsh"), /^#compdef pi-sbx.*--no-input/s);
	assert.match(await piSbxSays(world, "completions", "fish"), /complete -c pi-sbx .* -l no-input/);
});
