// Each tool beside Pi's own. With PI_SBX_BENCH_CHART, it also draws the chart to that file.
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { root } from "../tests/support/index.ts";
import { chart, type Series } from "./support/chart.ts";
import { figure, table } from "./support/report.ts";
import { inRealSandbox, measure, type Place, workNamed } from "./support/tool-work.ts";

const {
	PI_SBX_BENCH_CHART,
	PI_SBX_BENCH_DOCKER,
	PI_SBX_BENCH_ONLY = "",
	PI_SBX_TEST_WORKSPACE,
} = process.env;
const DOCKER = "Docker Engine";
const hasDocker = !PI_SBX_TEST_WORKSPACE && PI_SBX_BENCH_DOCKER !== "0";
const work = workNamed(PI_SBX_BENCH_ONLY);

const inStandIn: Place = (world) => {
	world.sbx.install();
	world.sbx.create();
	return {};
};
const places: Record<string, Place> = PI_SBX_TEST_WORKSPACE
	? { sbx: inRealSandbox(PI_SBX_TEST_WORKSPACE) }
	: { "sbx stand-in": inStandIn, "Built-in": () => ({ args: ["--sbx", "local"] }) };

const all: Series[] = [];
for (const [name, place] of Object.entries(places)) {
	const times = [];
	for (const each of work) times.push(await measure(each, place));
	all.push({ name, times });
}
if (hasDocker) {
	const script = join(import.meta.dirname, "support/in-docker.ts");
	const printed = execFileSync(join(root, "scripts/test-engines"), ["--docker", script, PI_SBX_BENCH_ONLY], {
		stdio: ["ignore", "pipe", "inherit"],
	});
	all.push({ name: DOCKER, times: JSON.parse(printed.toString()) });
}

const goals = hasDocker ? ["Goal", "Goal in Docker"] : ["Goal"];
const row = table("Tools, × Pi (ms with pi-sbx / without)", [
	"Work",
	...all.map(({ name }) => name),
	...goals,
]);
work.forEach(([name, , , goal, goalInDocker], index) => {
	const cells = all.map((series) => {
		const { ours, theirs } = series.times[index];
		const ratio = figure(ours / theirs);
		const isMet = ours / theirs <= (series.name === DOCKER ? goalInDocker : goal);
		return `${isMet ? ratio : `**${ratio}**`} (${figure(ours)} / ${figure(theirs)})`;
	});
	row(name, ...cells, ...[goal, goalInDocker].slice(0, goals.length));
});
if (PI_SBX_BENCH_CHART) {
	const names = work.map(([name]) => name);
	writeFileSync(PI_SBX_BENCH_CHART, chart(names, all));
}
