// Real work in the built-in sandbox, beside the same in plain Pi.
import { execFileSync } from "node:child_process";
import { makeRepository, setPolicy } from "../tests/local/index.ts";
import { certificateFor, filesOf, startServer } from "../tests/local/servers.ts";
import { World } from "../tests/support/index.ts";
import { archive } from "../tests/workflows/packages.ts";
import { copyPackages, sources } from "./support/corpus.ts";
import { job, SMALL_JOBS } from "./support/jobs.ts";
import { against, figure, median, spread, table } from "./support/report.ts";
import { turnAbout } from "./support/timing.ts";
import { timedPi, timeTurn } from "./support/turns.ts";

const [ROUNDS, GOAL, PACKAGES] = [20, 1.05, 40];

/** Serves packages of 20 files over HTTPS, and writes a project that needs them all. Returns the port. */
async function startRegistry(world: World): Promise<number> {
	const [served, dependencies, packages] = [{}, {}, {}];
	for (let index = 0; index < PACKAGES; index++) {
		const [name, version] = [`package-${index}`, "1.0.0"];
		const files = { ...sources("package", 20), "package/package.json": JSON.stringify({ name, version }) };
		served[`${name}.tgz`] = await archive(world, "tar", files);
		dependencies[name] = version;
		packages[`node_modules/${name}`] = { version, resolved: `https://packages.test/${name}.tgz` };
	}
	const tls = await certificateFor(world, ["localhost", "host.sandbox.internal"]);
	world.write({
		"app/ca.pem": tls.cert,
		"app/.npmrc":
			"cafile=ca.pem\ncache=.cache\nreplace-registry-host=always\naudit=false\nupdate-notifier=false\n",
		"app/package.json": JSON.stringify({ dependencies }),
		"app/package-lock.json": JSON.stringify({
			lockfileVersion: 3,
			packages: { "": { dependencies }, ...packages },
		}),
	});
	return (await startServer(world, filesOf(world.folder("registry", served)), tls)).port;
}

/** A repository of 16,000 files, with tests for Node and for Python, and a C program. */
async function makeProject(world: World): Promise<void> {
	copyPackages(world.path("vendor"));
	const many = (count: number, text: (index: number) => string) =>
		Array.from({ length: count }, (_, index) => text(index)).join("\n");
	for (let file = 0; file < 4; file++) {
		world.write({
			[`js/${file}.test.mjs`]: `import test from "node:test";\n${many(20, (index) => `test("${index}", () => {});`)}`,
			[`py/test_${file}.py`]: many(
				20,
				(index) => `def test_${index}(tmp_path): (tmp_path / "a").write_text("a")`,
			),
			[`c/${file}.c`]: `#include <stdio.h>\n${many(20, (index) => `void f${file}_${index}(int n) { while (n--) printf("%d", n); }`)}`,
		});
	}
	world.write({ ".gitignore": "/app\n__pycache__\n*.so\n" });
	await makeRepository(world);
}

const world = new World(undefined, { sbx: false });
// The tests' cache lies outside the sandbox, and would help plain Pi's Node alone.
world.env.NODE_COMPILE_CACHE = undefined;
try {
	const port = await startRegistry(world);
	await makeProject(world);
	setPolicy(world, { network: { allowedDomains: [`localhost:${port}`] } });
	const pis = [await timedPi(world, { product: false }), await timedPi(world, { args: ["--sbx", "local"] })];
	execFileSync("sync");
	const install = (host: string) => `cd app && rm -rf .cache && npm ci --registry=https://${host}:${port}`;
	const columns = ["Command", "Plain Pi, ms", "Built-in, ms", "× Pi", "Goal"];
	const row = table("Real work", columns);
	for (const [name, expect, ...commands] of [
		["`git status`", /nothing to commit/, "git status"],
		["`pytest`, 80 tests", /80 passed/, "pytest -q py"],
		["`node --test`, 4 files", /pass 80/, "node --test js/*"],
		["The same with `NODE_USE_ENV_PROXY=0`", /pass 80/, "NODE_USE_ENV_PROXY=0 node --test js/*"],
		["`cc`, 4 files", /^\(no output\)$/, "cc -O2 -shared -fPIC -o all.so c/*.c"],
		["`npm ci`", RegExp(`added ${PACKAGES} `), install("localhost"), install("host.sandbox.internal")],
	]) {
		// The first call of a turn waits for its checkpoint, which `history` times.
		const turns = pis.map((pi, side) => async () => {
			const command = commands[side] ?? commands[0];
			return (await timeTurn(pi, [SMALL_JOBS.bash, job("bash", { command }, expect)]))[1];
		});
		const [theirs, ours] = await turnAbout(ROUNDS, ...turns);
		// Round by round, which cancels a drift that is larger than the difference.
		const ratio = median(ours.map((time, round) => time / theirs[round]));
		row(name, spread(theirs), spread(ours), figure(ratio), against(ratio, GOAL));
	}
} finally {
	await world.close();
}
