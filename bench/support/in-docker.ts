// Times the work that its argument names in a container, and prints JSON. It runs under scripts/test-engines.
import { ROOTFUL, useEngine } from "../../tests/real/engines/containers.ts";
import { measure, type Place, workNamed } from "./tool-work.ts";

const inDocker: Place = async (world) => ({
	args: ["--sbx", (await useEngine(world, ROOTFUL.docker).start()).name],
});

const results = [];
for (const work of workNamed(process.argv[2])) results.push(await measure(work, inDocker));
console.log(JSON.stringify(results));
