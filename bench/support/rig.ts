// Real Pi in this process, with pi-sbx's tools and Pi's own side by side.
import { rmSync } from "node:fs";
import { type Setup, World } from "../../tests/support/index.ts";
import { openSession, ownTools } from "../../tests/support/session.ts";
import { timed } from "./timing.ts";
import { keepSearchPrograms } from "./turns.ts";

export interface Job {
	tool: string;
	input: () => object;
	/** What the result must say, so that no failure passes for speed. */
	expect: RegExp;
}

export type Rig = Awaited<ReturnType<typeof openRig>>;

/** Runs `use` in a stand-in sandbox. */
export async function withRig<T>(
	setup: Setup & { env?: NodeJS.ProcessEnv; searchPrograms?: (name: string) => string },
	use: (rig: Rig) => Promise<T>,
): Promise<T> {
	const world = new World(undefined, { files: setup.files });
	try {
		return await use(await openRig(world, setup));
	} finally {
		await world.close();
	}
}

async function openRig(world: World, setup: Parameters<typeof withRig>[0]) {
	const cwd = world.workspace;
	const sandbox = world.sbx.create(setup.sandbox);
	world.sbx.set(setup.switches ?? {});
	keepSearchPrograms(world, setup.searchPrograms);
	const opened = await openSession(world, { env: setup.env });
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
