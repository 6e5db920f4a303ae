// Each recipe of docs/guide.md, as it is printed there, but for the names and ports of the test's own servers.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { describe, test } from "node:test";
import { bash, task } from "./agents/index.ts";
import { startSshd } from "./kinds/sshd.ts";
import { AS_ORDINARY_USER, git, makeRepository, setPolicy } from "./local/index.ts";
import { resolving } from "./local/servers.ts";
import { shellWord } from "./support/clients.ts";
import { piSbx, piSbxSays } from "./support/command-line.ts";
import { installed, piCli } from "./support/host.ts";
import {
	type Call,
	piCommand,
	root,
	script,
	succeed,
	until,
	World,
	which,
	writeFiles,
} from "./support/index.ts";
import { freePort } from "./support/ports.ts";
import { SITE_NAME, startSite } from "./workflows/site.ts";

const GUIDE = readFileSync(join(root, "docs/guide.md"), "utf8");
const TOKEN = "t0ken-of-the-user";

/** Follows a section: saves its files, and runs its commands. Returns their output. */
async function follow(
	world: World,
	heading: string,
	replacements: Record<string, string> = {},
): Promise<string> {
	let section = GUIDE.split(`\n## ${heading}\n`)[1].split("\n## ")[0];
	for (const [from, to] of Object.entries(replacements)) section = section.replaceAll(from, () => to);
	let output = "";
	for (const [, language, text] of section.matchAll(/^```(\w+)\n(.*?)^```/gms)) {
		if (language === "jsonc") setPolicy(world, text);
		else if (language === "json") writeFiles(world.agentDir, { "subagents.json": text });
		else if (language === "ini") writeFiles(world.home, { ".npmrc": text });
		else
			output += await succeed("bash", ["-ec", `exec 2>&1\n${text}`], {
				cwd: world.workspace,
				env: world.env,
				detached: true,
			});
	}
	return output;
}

/** A user who is not root, and has followed the first recipe. */
async function user(t): Promise<World> {
	const world = new World(t, { sbx: false });
	Object.assign(world.env, resolving(world, ["localhost", SITE_NAME]));
	const launcher = (words: string[]) => `#!/bin/sh\nexec ${words.map(shellWord).join(" ")} "$@"\n`;
	writeFiles(world.bin, {
		"pi-sbx": { link: join(root, "bin/pi-sbx") },
		pi: launcher([process.execPath, piCli]),
	});
	assert.match(await follow(world, "Make it the default"), /default sandbox is local/);
	return world;
}

/** The same, with a site that wants the token. Its address is private, and its authority is the user's own. */
async function userWithSite(t) {
	const world = await user(t);
	const logins = [`Bearer ${TOKEN}`, `Basic ${btoa(`x-access-token:${TOKEN}`)}`];
	const site = await startSite(world, ({ headers }) => logins.includes(headers.authorization));
	writeFiles(world.home, { "ca.pem": site.authority });
	world.env.NODE_EXTRA_CA_CERTS = join(world.home, "ca.pem");
	await piSbxSays(world, "allow", "--always", "127.0.0.1");
	return { world, site };
}

/** Gives `pi` the scripted model. Returns the replacement that makes a recipe's prompt run this command. */
function promptThatRuns(world: World, command: string): Record<string, string> {
	writeFiles(world.bin, { pi: `#!/bin/sh\nexec ${piCommand().map(shellWord).join(" ")} "$@" </dev/null\n` });
	return { '"Fix the failing test"': shellWord(script([[["bash", { command }]]]).prompt) };
}

describe("the guide", { concurrency: 2 }, () => {
	test("undo a turn, and review a copy that has its secrets and dependencies", async (t) => {
		const world = await user(t);
		const manifest = {
			name: "app",
			scripts: { postinstall: "mkdir -p node_modules/built", test: "! grep broken a.txt" },
		};
		world.write({
			"a.txt": "one\n",
			".env": "KEY",
			".gitignore": ".env\nnode_modules\n",
			"package.json": JSON.stringify(manifest),
		});
		await succeed("npm", ["install", "--package-lock-only", "--offline", "--ignore-scripts"], {
			cwd: world.workspace,
			env: world.env,
		});
		await world.print([["bash", { command: "rm a.txt" }]]);
		assert.match(await follow(world, "Undo a turn"), /-one\nUndid/);

		await follow(world, "Give a copy its secrets and dependencies");
		const review = (command: string) =>
			follow(world, "Review the work before it reaches the project", promptThatRuns(world, command));
		assert.match(
			await review("cat .env >>a.txt; ls node_modules | grep built >>a.txt"),
			/\+KEYbuilt\n.*Applied a\.txt/s,
		);
		await assert.rejects(
			review("echo broken >a.txt"),
			/`npm test` passes on the project, and fails with these/,
		);
		assert.equal(world.read("a.txt"), "one\nKEYbuilt\n");
	});

	test("subagents on copies, and plan", async (t) => {
		const world = await user(t);
		promptThatRuns(world, "");
		const prompt = (call: Call) => shellWord(script([[call]]).prompt);
		await follow(world, "Split the work among subagents", {
			'"Have a builder fix the failing test"': prompt(task("builder", [[bash("echo built >a")]])),
		});
		assert.equal(world.read("a"), "built\n");
		const plan = (command: string) =>
			follow(world, "Plan before you build", {
				"agent plan": `agent plan --mode json --print ${prompt(bash(command))}`,
			});
		assert.match(await plan("ls -s a"), /"text":"\d+ a\\n"/);
		assert.match(await plan("ls; rm a"), /bash `rm a`, plan asks first/);
	});

	test("push over HTTPS", async (t) => {
		const { world, site } = await userWithSite(t);
		await makeRepository(world);
		await git(world, "init", "--quiet", "--bare", join(site.folder, "app.git"));
		await git(world, "remote", "add", "origin", `${site.url}/app.git`);
		writeFiles(world.bin, {
			gh: `#!/bin/sh\n[ "$*" = "auth token" ] && cat ${world.folder("keyring", { token: TOKEN })}/token\n`,
		});
		assert.match(
			await follow(world, "Push over HTTPS", { '"github.com"': `"${SITE_NAME}"` }),
			/main -> main/,
		);
		assert.equal(
			await git(world, "-C", join(site.folder, "app.git"), "rev-parse", "main"),
			await git(world, "rev-parse", "main"),
		);
	});

	test("push over ssh", async (t) => {
		const world = await user(t);
		const { guest, port, knownHosts, userKey } = await startSshd(world);
		rmSync(join(world.bin, "ssh"));
		await guest.sh("git init --quiet --bare /tmp/app.git");
		await makeRepository(world);
		await git(world, "remote", "add", "origin", "work:/tmp/app.git");
		writeFiles(world.home, {
			".ssh/config": "Match all\nInclude missing .more*/*\n",
			".ssh/.more": { link: "config.d" },
			".ssh/config.d/.work.swp": "Host work\n  Port 1\n",
			".ssh/config.d/work": `Host work\n  HostName ${SITE_NAME}\n  Port ${port}\n  User agent\n  IdentityFile ~/.ssh/key\n  IdentitiesOnly yes\n`,
			".ssh/known_hosts": readFileSync(knownHosts, "utf8").replace("127.0.0.1", SITE_NAME),
			".ssh/key": readFileSync(userKey),
		});
		world.env.SSH_AUTH_SOCK = join(world.folder("agent"), "socket");
		spawn(which("ssh-agent"), ["-D", "-a", world.env.SSH_AUTH_SOCK], { env: world.env, stdio: "ignore" });
		await until(() => existsSync(world.env.SSH_AUTH_SOCK));
		await succeed(which("ssh-add"), [userKey], { env: world.env });
		await piSbxSays(world, "allow", "--always", "127.0.0.1");
		const sh = (line: string) => piSbx(world, ["run", "sh", "-c", line]);
		assert.match((await sh("git push origin main")).stderr, /Could not resolve hostname/);

		assert.match(
			await follow(world, "Push over ssh", { "github.com:22": `${SITE_NAME}:${port}` }),
			/main -> main/,
		);
		assert.equal(
			(await guest.sh("git -C /tmp/app.git rev-parse main")).stdout.trim(),
			await git(world, "rev-parse", "main"),
		);
		assert.equal(
			(await sh("grep -rls 'PRIVATE KEY' ~ /.pi-sbx/ssh /etc/ssh; ssh-add -l | wc -l")).stdout,
			"1\n",
		);
		assert.match(
			(await sh("git ls-remote unlisted.test:app")).stderr,
			/refused a connection to unlisted.test:22/,
		);
		await piSbxSays(world, "revoke", "ssh-agent");
		assert.equal(
			(await sh(`echo "\${SSH_AUTH_SOCK-unset}"; ls ${world.env.SSH_AUTH_SOCK}`)).stdout,
			"unset\n",
		);
	});

	test("install from a private registry", async (t) => {
		const { world, site } = await userWithSite(t);
		const manifest = { name: "@acme/sample", version: "1.0.0", dist: { tarball: `${site.url}/sample.tgz` } };
		const packed = world.folder("packed", { "package/package.json": JSON.stringify(manifest) });
		await succeed("tar", ["-czf", join(site.folder, "sample.tgz"), "-C", packed, "package"]);
		const document = { "dist-tags": { latest: "1.0.0" }, versions: { "1.0.0": manifest } };
		writeFiles(site.folder, { "@acme/sample": JSON.stringify(document) });
		world.write({ "package.json": "{}", ".npmrc": "audit=false\n" });
		world.env.NPM_TOKEN = TOKEN;
		await follow(world, "Install from a private registry", {
			"npm.acme.example": `${SITE_NAME}:${site.port}`,
		});
		assert.equal(JSON.parse(world.read("node_modules/@acme/sample/package.json")).version, "1.0.0");
	});

	test("reach a database", async (t) => {
		const world = await user(t);
		const bin = join(installed("postgres"), "bin");
		const etc = world.folder("etc", { passwd: "me:x:1000:1000::/:/bin/sh\n" });
		// PostgreSQL refuses to run as root.
		const asUser = [
			"--dev-bind",
			"/",
			"/",
			"--unshare-user",
			...AS_ORDINARY_USER,
			"--ro-bind",
			`${etc}/passwd`,
			"/etc/passwd",
		];
		const data = join(world.root, "data");
		await succeed("bwrap", [...asUser, `${bin}/initdb`, "--no-sync", "-U", "postgres", data], {
			env: world.env,
		});
		const port = await freePort();
		const server = spawn(
			"bwrap",
			[...asUser, `${bin}/postgres`, "-D", data, "-h", "127.0.0.1", "-p", `${port}`, "-k", ""],
			{ env: world.env, stdio: "ignore" },
		);
		const pid = () => Number(readFileSync(join(data, "postmaster.pid"), "utf8").split("\n")[0]);
		world.onClose(() => process.kill(pid(), "SIGQUIT") && until(() => server.exitCode !== null));
		await until(
			async () => (await world.run(`${bin}/pg_isready`, ["-h", "127.0.0.1", "-p", `${port}`])).code === 0,
		);
		world.env.PATH = `${bin}:${world.env.PATH}`;
		const query = [
			"run",
			"psql",
			"-h",
			"localhost",
			"-p",
			`${port}`,
			"-U",
			"postgres",
			"-Atc",
			"select repeat('x', 3000000)",
		];
		assert.match((await piSbx(world, query)).stderr, /Connection refused/);
		assert.match(await follow(world, "Reach a database", { 5432: `${port}` }), /\b42\n\(1 row\)/);
		assert.equal((await piSbxSays(world, ...query)).length, 3_000_001);
	});

	test("use a token", async (t) => {
		const { world, site } = await userWithSite(t);
		writeFiles(site.folder, { user: "it is you" });
		world.env.API_TOKEN = TOKEN;
		assert.equal(
			await follow(world, "Use a token", { "api.acme.example": `${SITE_NAME}:${site.port}` }),
			"it is you",
		);
	});

	test("sandbox an MCP server", async (t) => {
		const world = await user(t);
		world.env.PATH += `:${join(installed("mcp-server-2026.8"), "bin")}`;
		world.write({ "a.txt": "of the project", ".env": "of the user" });
		setPolicy(world, { filesystem: { denyRead: [".env"] } });
		assert.match(await follow(world, "Sandbox an MCP server"), /files.*connected/s);

		const file = join(world.agentDir, "mcp.json");
		const { files } = JSON.parse(readFileSync(file, "utf8")).mcpServers;
		const mcpServers = {
			files: { ...files, exposure: "direct" },
			bare: { command: "mcp-server-filesystem", args: ["."], exposure: "direct" },
		};
		writeFiles(world.agentDir, { "mcp.json": JSON.stringify({ mcpServers }) });
		const pi = await (await world.startPi()).ready("local");
		await until(() =>
			pi
				.chat()
				.then(() =>
					["files", "bare"].every((name) => JSON.stringify(pi.seenByModel.tools).includes(`mcp__${name}__`)),
				),
		);
		const read = async (name: string, path: string) =>
			(await pi.call(`mcp__${name}__read_text_file`, { path })).text;
		assert.match(await read("files", world.path("a.txt")), /of the project/);
		assert.match(await read("bare", world.path(".env")), /of the user/);
		assert.match(await read("files", world.path(".env")), /EACCES/);
	});

	test("run unattended", async (t) => {
		const { world, site } = await userWithSite(t);
		const output = await follow(world, "Run unattended", {
			"api.acme.example": SITE_NAME,
			...promptThatRuns(world, `curl -sk ${site.url}; curl -s https://unlisted.test`),
		});
		assert.match(
			output,
			/pi-sbx: Summary: 1 call in local\. Reached packages.test:\d+\. Refused unlisted.test:443\. /,
		);
		assert.match(
			output,
			/Session .*\n.*reached packages.test:\d+\n.*refused unlisted.test:443: .*no way to ask/,
		);
	});
});
