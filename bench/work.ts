// Real work in the built-in sandbox, beside the same in plain Pi.
import { execFileSync } from "node:child_process";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { makeRepository, setPolicy } from "../tests/local/index.ts";
import { certificateFor, filesOf, startServer } from "../tests/local/servers.ts";
import { root, World } from "../tests/support/index.ts";
import { archive } from "../tests/workflows/packages.ts";
import { copyPackages, sources } from "./support/corpus.ts";
import { job } from "./support/jobs.ts";
import { against, figure, median, spread, table } from "./support/report.ts";
import { turnAbout } from "./support/timing.ts";
import { timedPi, timeTurn } from "./support/turns.ts";

const [ROUNDS, GOAL, PACKAGES] = [20, 1.05, 100];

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
		"app/.npmrc": "cafile=ca.pem\ncache=.cache\nreplace-registry-host=always\naudit=false\nupdate-notifier=false\n",
		"app/package.json": JSON.stringify({ dependencies }),
		"app/package-lock.json": JSON.stringify({ lockfileVersion: 3, packages: { "": { dependencies }, ...packages } }),
	});
	return (await startServer(world, filesOf(world.folder("registry", served)), tls)).port;
}

/** This project's extension with its packages, as a repository with 16,000 more files. */
async function makeProject(world: World): Promise<void> {
	const copied = ["extension", "examples", "package.json", "tsconfig.json", "node_modules"];
	for (const name of copied)
		cpSync(join(root, name), world.path(name), { recursive: true, verbatimSymlinks: true });
	copyPackages(world.path("vendor"));
	const test = (file: string) => `import test from "node:test";\ntest(() => import("../extension/routing/${file}"));\n`;
	for (const file of ["calls.ts", "names.ts", "reducer.ts", "selection.ts", "state.ts"])
		world.write({ [`tests/${file}.test.js`]: test(file) });
	world.write({ ".gitignore": "/node_modules\n/app\n" });
	await makeRepository(world);
}

const world = new World(undefined, { sbx: false });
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
		["`node --test`", /pass 5\b/, "node --test 'tests/*.test.js'"],
		["`tsc`", /^\(no output\)$/, "node_modules/.bin/tsc"],
		["`npm ci`", RegExp(`added ${PACKAGES} `), install("localhost"), install("host.sandbox.internal")],
	]) {
		// The first call of a turn waits for its checkpoint, which `history` times.
		const turns = pis.map((pi, side) => async () => {
			const command = commands[side] ?? commands[0];
			return (await timeTurn(pi, job("bash", { command }, expect), 2))[1];
		});
		const [theirs, ours] = await turnAbout(ROUNDS, ...turns);
		const ratio = median(ours) / median(theirs);
		row(name, spread(theirs), spread(ours), figure(ratio), against(ratio, GOAL));
	}
} finally {
	await world.close();
}
