// Runs a workflow on the host, puts every file back, runs it in the built-in sandbox, and compares.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { existsSync, lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { homedir } from "node:os";
import { delimiter, join } from "node:path";
import type { TestContext } from "node:test";
import { AS_ORDINARY_USER, controllerWith, localPi, setPolicy } from "../local/index.ts";
import { removeTree } from "../support/files.ts";
import { type Files, succeed, World, writeFiles } from "../support/index.ts";
import { SITE_NAME, type Site, startSite } from "./site.ts";

/** Workflows put it wherever users keep a token. The sandbox must not have it. */
export const SECRET = "s3cr3t-of-the-user";

export interface Workflow {
	/** Files in the home folder, beside those that every user has. */
	home?: Files;
	project?: Files;
	env?: NodeJS.ProcessEnv;
	/** Folders to put first on PATH. */
	path?: string[];
	/** What the user did on the host beforehand, in the project. */
	before?: string[];
	/** Each must succeed on the host, so that two equal failures prove nothing. */
	steps: string[];
	/** What the output must have, to show that the settings had their effect. */
	shows: RegExp[];
	/** The paths in the project whose content differs between any two runs. */
	unstable?: RegExp;
	/** What the one notice says. With none, there must be no notice. */
	notice?: RegExp;
	/** Paths in the home folder that the next sandbox must still have. */
	cached?: string[];
	/** The policy's secret, and its `environment.set`. The site then refuses a request without the token. */
	secret?: { name: string; set?: Record<string, string> };
}

export type Plan = (world: World, site: Site) => Promise<Workflow>;

/** Commits then have the same names in both runs. */
const FIXED_DATES = "export GIT_AUTHOR_DATE=2020-01-01T00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00Z";
const HISTORY = `for each in . "$0"/*.git; do
	git -C "$each" log --all --format='%H %D %s' && git -C "$each" config --local --list | sort
done 2>&1; git status --short --branch 2>&1; git submodule --quiet foreach 'git config --local --list | sort' 2>&1; true`;

export async function compare(t: TestContext, plan: Plan): Promise<void> {
	const world = new World(t, { sbx: false });
	const site = await startSite(world, (request) => !workflow.secret || hasToken(request));
	const workflow = await plan(world, site);
	const user = new User(world, site, workflow);
	for (const step of workflow.before ?? []) await user.mustRun(step);

	const changing = [world.home, site.folder];
	for (const folder of changing) await succeed("cp", ["-a", folder, `${folder}.before`]);
	const outputs = [];
	for (const step of workflow.steps)
		outputs.push({ step, status: 0, output: steady(await user.mustRun(step)) });
	for (const sign of workflow.shows) assert.match(outputs.map(({ output }) => output).join("\n"), sign);
	const onHost = await user.outcome();
	for (const folder of changing) {
		removeTree(folder);
		await succeed("mv", [`${folder}.before`, folder]);
	}

	site.requests.length = 0;
	const pi = await user.startPi();
	for (const expected of outputs) {
		const { exitCode, output } = await pi.shell(`${FIXED_DATES}\n${expected.step}`);
		// A known difference: see docs/differences.md.
		const own = output.replace("Ignoring path .pi/\n", "");
		assert.deepEqual({ step: expected.step, status: exitCode, output: steady(own) }, expected);
	}
	const search = await pi.shell(
		`env | grep ${SECRET}; grep -rlsF ${SECRET} ~ /.pi-sbx --exclude=pi-sbx-worker`,
	);
	assert.equal(search.output.trim(), "");
	if (workflow.secret) assert.ok(site.requests.some(hasToken));
	else
		assert.deepEqual(
			site.requests.flatMap(({ headers }) => headers.authorization ?? []),
			[],
		);
	assert.deepEqual(pi.dialogs, []);
	const notices = pi.warnings;
	assert.equal(notices.length, workflow.notice ? 1 : 0, notices.join("\n"));
	if (workflow.notice) assert.match(notices[0], workflow.notice);
	assert.doesNotMatch(pi.warnings.join(), RegExp(SECRET));
	await pi.close();
	assert.deepEqual(await user.outcome(), onHost);

	if (workflow.cached) {
		const { exitCode, output } = await (await user.startPi()).shell(
			`cd && ls -d ${workflow.cached.join(" ")}`,
		);
		assert.equal(exitCode, 0, output);
	}
}

function hasToken({ headers }: IncomingMessage): boolean {
	return [SECRET, `Bearer ${SECRET}`, `Basic ${btoa(`me:${SECRET}`)}`].includes(headers.authorization);
}

/** Output without what differs between any two runs on the host. */
function steady(output: string): string {
	const lines = output.replaceAll("\r", "").trimEnd().split("\n");
	return lines
		.filter((line) => !/^(Progress: |(Up|Down)loading LFS objects|\[INFO\] Finished at)/.test(line))
		.map((line) =>
			line.replace(/(\d+m )?\b\d+(\.\d+)? ?(ms|s)\b( \d+ms)?/g, "TIME").replace(/[\d.]+ \w*B\/s/, "SPEED"),
		)
		.join("\n");
}

/** A user who is not root, with the project in the home folder, as `/etc/passwd` and a login shell have it. */
class User {
	readonly #world: World;
	readonly #site: Site;
	readonly #unstable?: RegExp;
	readonly #cwd: string;
	readonly #env: NodeJS.ProcessEnv;
	readonly #bubblewrap: string[];

	constructor(world: World, site: Site, workflow: Workflow) {
		[this.#world, this.#site, this.#unstable] = [world, site, workflow.unstable];
		this.#cwd = world.folder("home/code/app", workflow.project);
		const rustup = process.env.RUSTUP_HOME ?? join(homedir(), ".rustup");
		writeFiles(world.home, {
			...(existsSync(rustup) ? { ".rustup": { link: rustup } } : {}),
			".ssh/id_ed25519": SECRET,
			".netrc": `machine elsewhere.test login me password ${SECRET}\n`,
			".local/bin/": "",
			"certs/ca.pem": site.authority,
			...workflow.home,
		});
		const { secret } = workflow;
		setPolicy(world, {
			network: { allowedDomains: [`127.0.0.1:${site.port}`, SITE_NAME] },
			...(secret && {
				secrets: { [secret.name]: { domains: [SITE_NAME] } },
				environment: { set: secret.set },
			}),
		});
		this.#env = {
			PATH: [join(world.home, ".local/bin"), ...(workflow.path ?? []), world.env.PATH].join(delimiter),
			USER: "me",
			LOGNAME: "me",
			SHELL: "/bin/bash",
			TERM: "xterm-256color",
			NO_COLOR: "1",
			TZ: "NZST-12",
			GITHUB_TOKEN: SECRET,
			NODE_COMPILE_CACHE: undefined,
			...(secret && { [secret.name]: SECRET }),
			...workflow.env,
		};
		const etc = {
			hosts: `127.0.0.1 localhost ${SITE_NAME}\n`,
			"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
			passwd: `root:x:0:0::/root:/bin/sh\nme:x:1000:1000::${world.home}:/bin/bash\n`,
		};
		const folder = world.folder("etc", etc);
		const binds = Object.keys(etc).flatMap((name) => ["--ro-bind", join(folder, name), `/etc/${name}`]);
		this.#bubblewrap = [...AS_ORDINARY_USER, ...binds];
	}

	/** Runs a command on the host. Returns its output, both streams in one. */
	async mustRun(command: string, ...args: string[]): Promise<string> {
		const shell = ["bash", "-c", `exec 2>&1 </dev/null; ${FIXED_DATES}\n${command}`, ...args];
		const words = ["--dev-bind", "/", "/", "--unshare-user", ...this.#bubblewrap, ...shell];
		const { code, stdout, stderr } = await this.#world.run("bwrap", words, {
			cwd: this.#cwd,
			env: this.#env,
		});
		assert.equal(code, 0, `On the host: ${command}\n${stdout}${stderr}`);
		return stdout;
	}

	startPi() {
		const { NODE_COMPILE_CACHE: _, ...env } = this.#env;
		return localPi(this.#world, {
			cwd: this.#cwd,
			env: { ...env, ...controllerWith(this.#world, this.#bubblewrap) },
		});
	}

	/** The project's files, and the history and settings of its repository and of the server's. */
	async outcome() {
		const files: Record<string, string> = {};
		const visit = (name: string) => {
			const path = join(this.#cwd, name);
			const stats = lstatSync(path);
			if (stats.isSymbolicLink()) files[name] = `-> ${readlinkSync(path)}`;
			else if (this.#unstable?.test(name) || /(^|\/)\.git$/.test(name)) files[name] = "present";
			else if (stats.isDirectory()) for (const each of readdirSync(path)) visit(join(name, each));
			else
				files[name] =
					`${stats.mode.toString(8)} ${createHash("sha1").update(readFileSync(path)).digest("hex")}`;
		};
		visit("");
		return { files, history: (await this.mustRun(HISTORY, this.#site.folder)).split("\n") };
	}
}
