// What the built-in sandbox refuses and allows with no policy file.
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readdirSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { describe, test } from "node:test";
import {
	AS_ORDINARY_USER,
	controllerWith,
	fails,
	git,
	LOCAL,
	localPi,
	makeRepository,
	restarted,
	setPolicy,
	staysInside,
	succeeds,
} from "./local/index.ts";
import { startServer } from "./local/servers.ts";
import { shellWord } from "./support/clients.ts";
import { piCommand, script, until, World, writeFiles } from "./support/index.ts";

const WHY_READ_ONLY = /\[pi-sbx: The sandbox cannot change .* read-only, because (git|Pi) on the host/;
const connectTo = (path: string) =>
	`node -e 'require("net").connect(process.argv[1].replace("@", "\\0")).pipe(process.stdout)' ${shellWord(path)}`;

async function listenOn(world: World, path: string): Promise<void> {
	const server = createServer((socket) => socket.end("the host answers"));
	await once(server.listen(path.replace("@", "\0")), "listening");
	world.onClose(() => server.close());
}

describe("the built-in sandbox", { concurrency: 2 }, () => {
	for (const who of ["this user", "an ordinary user"]) {
		test(`protects files that can run code on the host, as ${who}`, { concurrency: 1 }, async (t) => {
			const world = new World(t, { files: { "a.txt": "one\n" } });
			await makeRepository(world);
			const env = who === "this user" ? {} : controllerWith(world, AS_ORDINARY_USER);
			const pi = await localPi(world, { env });

			await t.test("commands have no capability", async () => {
				const uid = who === "this user" ? process.getuid() : 1000;
				assert.equal(
					await succeeds(pi, "id -u; grep CapEff /proc/self/status"),
					`${uid}\nCapEff:\t${"0".repeat(16)}`,
				);
			});

			await t.test("git's hooks and config and .pi refuse a write, and the model is told why", async () => {
				const config = world.read(".git/config");
				for (const path of [".git/config", ".git/hooks/pre-commit", ".pi/settings.json"]) {
					if (path !== ".git/config") await fails(pi, `echo x >>${path}`, WHY_READ_ONLY);
					const { text } = await pi.call("write", { path, content: "x" });
					assert.match(text, /does not allow writing .* read-only, because (git|Pi) on the host/);
				}
				await staysInside(pi, world.path(".git/config"));
				assert.match((await pi.shell("touch .pi/x")).output, WHY_READ_ONLY);
				assert.equal(world.read(".git/config"), config);
				assert.equal(existsSync(world.path(".git/hooks/pre-commit")), false);
				assert.deepEqual(readdirSync(world.path(".pi")), []);
			});

			await t.test("they cannot be moved, or reached by another name", async () => {
				for (const path of [".git", ".git/hooks", ".git/config", ".pi"])
					await fails(pi, `mv ${path} ${path}.old`, /busy/);
				await fails(pi, "ln .git/config hard", /cross-device/);
				await fails(pi, "ln -s $PWD/.git/hooks/new /tmp/soft; echo x >>/tmp/soft", /Read-only/);
				assert.match(
					(await pi.call("write", { path: "/tmp/soft", content: "x" })).text,
					/does not allow writing/,
				);
			});

			await t.test("the protection is back after the host replaces the file", async () => {
				for (const value of ["first", "second"]) {
					await git(world, "config", "test.value", value);
					await staysInside(pi, world.path(".git/config"));
					assert.equal(await succeeds(pi, "git config test.value"), value);
				}
			});

			await t.test("it comes back for a command that is already running", async () => {
				const replaced = "until grep -q third .git/config; do sleep 0.05; done";
				const command = `echo waiting; ${replaced}; until [ -L .git/config ]; do sleep 0.05; done; git config core.pager cat`;
				const call = pi.start("bash", { command });
				await call.untilOutput(/waiting/);
				await git(world, "config", "test.value", "third");
				assert.match((await call.result).text, /only in the sandbox.*core\.pager/);
				assert.doesNotMatch(world.read(".git/config"), /pager/);
			});

			await t.test("git status shows no placeholder, and a commit has the user's name", async () => {
				assert.equal(await git(world, "status", "--porcelain", "--ignored"), "");
				await succeeds(pi, "touch b; git stash -qu && git clean -fdq && git switch -qc work");
				await succeeds(pi, "echo two >>a.txt && git commit -qam Second");
				assert.equal(
					await git(world, "log", "-1", "--format=%an %ae %s"),
					'A "Test" User user@example.test Second',
				);
				await pi.close();
				await until(() => !existsSync(world.path(".pi")));
			});
		});
	}

	test("keeps credentials and the rest of the home folder out, even when that is allowed", async (t) => {
		const world = new World(t);
		const secrets = [
			".ssh/id_ed25519",
			".aws/credentials",
			".npmrc",
			".cargo/credentials.toml",
			".pi/agent/key",
		];
		writeFiles(world.home, {
			...Object.fromEntries(secrets.map((path) => [path, "secret"])),
			notes: "notes",
		});
		await git(world, "config", "--global", "http.extraHeader", "secret");
		const pi = await localPi(world);
		await fails(pi, "cat ~/notes", /No such file/);
		await fails(pi, "grep -rs secret ~", /^\(no output\)|^\s*Command exited/);
		await succeeds(pi, "echo own >~/notes");

		setPolicy(world, { filesystem: { allowRead: ["~"] } });
		await restarted(pi, () => pi.command("/sbx on"));
		assert.equal(await succeeds(pi, "cat ~/notes"), "notes");
		for (const path of secrets) {
			await fails(pi, `cat ~/${path}`, /Permission denied/);
			assert.match(
				(await pi.call("read", { path: `~/${path}` })).text,
				/does not allow reading .*credentials/,
			);
		}
	});

	test("reaches its own processes, ports and sockets, and none of the host's", async (t) => {
		const world = new World(t);
		const { port, requests } = await startServer(world, (_, response) => response.end());
		const [abstract, allowed] = [`@${world.root}`, join(world.folder("sockets"), "allowed")];
		for (const path of [abstract, allowed, world.path("early.sock")]) await listenOn(world, path);
		const pi = await localPi(world);

		await fails(pi, `kill -0 ${pi.process.pid}`, /No such process/);
		assert.doesNotMatch(await succeeds(pi, "cat /proc/[0-9]*/cmdline"), /--mode.rpc/);
		assert.match(await succeeds(pi, "sleep 600 & kill $!; wait $!; echo $?"), /143$/);

		await fails(pi, `curl -sS http://127.0.0.1:${port}`, /Failed to connect/);
		assert.equal(requests.length, 0);
		assert.equal(
			await succeeds(
				pi,
				"tail -n +3 /proc/net/dev | cut -d: -f1 | xargs -n1 | grep -cx lo; tail -n +2 /proc/net/route",
			),
			"1",
		);

		await listenOn(world, world.path("late.sock"));
		for (const path of [abstract, allowed, "early.sock"])
			await fails(pi, connectTo(path), /ECONNREFUSED|ENOENT|EACCES/);
		// Older kernels leave a new socket open until the next patrol.
		await until(async () => (await pi.call("bash", { command: connectTo("late.sock") })).isError);
		const own = `node -e 'const net = require("net"), to = process.argv[1];
			const server = net.createServer((s) => s.end("own", () => server.close())).listen(to, () => net.connect(to).pipe(process.stdout))'`;
		assert.equal(await succeeds(pi, `${own} own.sock; ${own} 8080`), "ownown");

		setPolicy(world, { network: { allowUnixSockets: [allowed], allowLocalBinding: false } });
		await restarted(pi, () => pi.command("/sbx on"));
		assert.equal(await succeeds(pi, connectTo(allowed)), "the host answers");
		await fails(pi, connectTo("early.sock"), /ECONNREFUSED|EACCES/);
		const { isError } = await pi.call("bash", { command: `${own} 8080` });
		assert.equal(isError, !pi.warnings.some((warning) => warning.includes("needs Landlock")));
	});

	test("has no way to Pi's terminal, and can make terminals of its own", async (t) => {
		const world = new World(t);
		const command =
			"{ : >/dev/tty; } 2>/dev/null || echo no terminal; ls /dev/pts; script -qec tty /dev/null";
		const { prompt } = script([[["bash", { command }]]]);
		const words = [...piCommand({ args: LOCAL }), "--sbx-wait", "60", "--mode", "json", "--print"];
		world.write({ prompt });
		const line = `: >/dev/tty && ${words.map(shellWord).join(" ")} <prompt >records`;
		const { code, stdout } = await world.run("script", ["-qec", line, "/dev/null"]);
		assert.equal(code, 0, stdout);
		const records = world
			.read("records")
			.trim()
			.split("\n")
			.map((each) => JSON.parse(each));
		const { result } = records.find(({ type }) => type === "tool_execution_end");
		assert.match(result.content[0].text, /^no terminal\nptmx\n\/dev\/pts\/0\s*$/);
	});
});
