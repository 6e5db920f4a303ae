// Real Pi in this process, with pi-sbx's tools and Pi's own side by side.
import { mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { UNCONFINED } from "../../tests/support/clients.ts";
import { removeTree } from "../../tests/support/files.ts";
import { binDir, type Setup, World, which, writeFiles } from "../../tests/support/index.ts";
import { openSession, ownTools } from "../../tests/support/session.ts";
import { timed } from "./timing.ts";

export interface Job {
	tool: string;
	input: () => object;
	/** What the result must say, so that no failure passes for speed. */
	expect: RegExp;
}

export type Rig = Awaited<ReturnType<typeof openRig>>;

/** Runs `use` in a stand-in sandbox, or with `realWorkspace` in the real one that mounts that folder. */
export async function withRig<T>(
	setup: Setup & {
		env?: NodeJS.ProcessEnv;
		realWorkspace?: string;
		searchPrograms?: (name: string) => string;
	},
	use: (rig: Rig) => Promise<T>,
): Promise<T> {
	const world = new World(undefined, { sbx: !setup.realWorkspace });
	try {
		return await use(await openRig(world, setup));
	} finally {
		await world.close();
	}
}

async function openRig(world: World, setup: Parameters<typeof withRig>[0]) {
	const { realWorkspace } = setup;
	const cwd = realWorkspace
		? mkdtempSync(join(realpathSync(realWorkspace), "pi-sbx-bench-"))
		: world.workspace;
	world.onClose(() => realWorkspace && removeTree(cwd));
	writeFiles(cwd, setup.files ?? {});
	const sandbox = realWorkspace ? undefined : world.sbx.create(setup.sandbox);
	world.sbx.set(setup.switches ?? {});
	// A real sbx needs the user's own variables and home.
	const env = realWorkspace
		? { ...UNCONFINED, ...process.env, PI_CODING_AGENT_DIR: world.agentDir, PI_SBX_BIN_DIR: binDir }
		: setup.env;
	// Where Pi keeps its own copies. On PATH alone, it would run each once more for every call.
	const kept = join(world.agentDir, "bin");
	mkdirSync(kept, { recursive: true });
	for (const name of ["rg", "fd"]) symlinkSync(setup.searchPrograms?.(name) ?? which(name), join(kept, name));
	const opened = await openSession(world, { cwd, env });
	await opened.untilFooter(/^sbx: [\w.-]+$/);
	const { session } = opened;
	const runner = session.extensionRunner;
	const own = ownTools(cwd);

	const run = async ({ tool, input, expect }: Job, sandboxed: boolean): Promise<number> => {
		const definition = sandboxed ? session.getToolDefinition(tool) : own(tool);
		const [given, { signal }] = [input(), new AbortController()];
		let result: { content: { text?: string }[]; details?: { fullOutputPath?: string } } = { content: [] };
		const took = await timed(async () => {
			// pi-sbx's guard is part of what a call costs.
			if (sandboxed)
				await runner.emitToolCall({ type: "tool_call", toolName: tool, toolCallId: "id", input: given });
			result = await definition.execute(
				"id",
				given,
				signal,
				() => {},
				runner.createToolContext("id", signal),
			);
		});
		const said = result.content[0]?.text ?? "";
		if (!expect.test(said)) throw new Error(`${tool} did not give ${expect}, but: ${said.slice(-500)}`);
		const saved = result.details?.fullOutputPath;
		if (saved && sandboxed) await opened.call("bash", { command: `rm ${saved}` });
		else if (saved) rmSync(saved);
		return took;
	};
	return {
		...opened,
		world,
		sandbox,
		cwd,
		/** Runs a command as `!` does, with all of its output streamed. */
		stream: async (command: string, onData: () => void, signal?: AbortSignal): Promise<void> => {
			const event = { type: "user_bash", command, excludeFromContext: true, cwd } as const;
			await (await runner.emitUserBash(event)).operations.exec(command, cwd, { onData, signal });
		},
		/** The milliseconds from a tool's start to its result. */
		ours: (job: Job) => run(job, true),
		theirs: (job: Job) => run(job, false),
	};
}
