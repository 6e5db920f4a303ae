// The conformance suite and the parity table, in the virtual machine on real virtiofs.
import { after, before, test } from "node:test";
import { checkConformance } from "../kinds/conformance.ts";
import { home } from "../parity/search-cases.ts";
import { checkTable } from "../parity/table.ts";
import { obeyPermissions, openTwins } from "../parity/twins.ts";
import { signal } from "../support/index.ts";
import { CACHES, Machine } from "./vm/machine.ts";
import { createSandbox, worldIn } from "./vm/sandbox.ts";

obeyPermissions();

const machine = new Machine();
before(() => machine.start());
after(() => machine.stop());

for (const cache of ["auto", "never"] as const) {
	test(`a sandbox with cache=${cache} keeps every kind's promises`, (t) =>
		checkConformance(t, worldIn(t, machine, cache), "sbx", async (world, image) => {
			const { name, write, processes } = createSandbox(machine, cache, world, image);
			const cut = () => {
				for (const { pid, command } of world.processes()) if (command.startsWith(machine.ssh[0])) signal(pid);
			};
			return { name, cwd: world.workspace, folder: world.workspace, guest: { write }, processes, cut };
		}));
}

for (const cache of CACHES) {
	test(`the tools give Pi's results with cache=${cache}`, async (t) => {
		const create = async (world, image) => createSandbox(machine, cache, world, image).name;
		const twins = await openTwins(worldIn(t, machine, cache), home, create);
		// The host replaces the tree for each case. Only the file tools can refresh the guest's view of it.
		const ours = (call) => {
			if (call[0] === "bash") machine.sh("echo 2 >/proc/sys/vm/drop_caches");
			return twins.ours(call);
		};
		await checkTable(t, { ...twins, ours });
	});
}
