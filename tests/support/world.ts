// A scratch machine for one test: nothing in it is shared with another, or outlives it.
import { cpSync, existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { type Call, script, type ToolResult, toolResult } from "./calls.ts";
import { confineClients } from "./clients.ts";
import { type Files, removeTree, writeFiles } from "./files.ts";
import { binDir, hostPath, piCli, root } from "./host.ts";
import { Pi } from "./pi.ts";
import { allProcesses, descendants, hasVariable, type Process, signal } from "./processes.ts";
import { type Finished, type RunOptions, run } from "./run.ts";
import { Sbx } from "./sbx.ts";

/** `warm-cache.ts` fills it. Without it, tests are only slower. */
export const TRANSPILE_CACHE = join(root, "node_modules/.cache/jiti-for-tests");

export interface WorldOptions {
	/** In the workspace. */
	files?: Files;
	/** `false` leaves the stand-in off PATH. */
	sbx?: boolean;
	/** The folder to make the world in. Default: the temporary one. */
	parent?: string;
}

export interface PiOptions {
	/** More of Pi's arguments, such as `["--sbx", "local"]`. */
	args?: string[];
	/** Added to the world's variables. `undefined` removes one. */
	env?: NodeJS.ProcessEnv;
	cwd?: string;
	/** Paths of extensions to load before pi-sbx, and after. `world.extension` makes one. */
	before?: string[];
	after?: string[];
	/** Another copy of pi-sbx to load, or `false` for none but what is installed in the agent folder. */
	product?: string | false;
	/** The words that start another Pi, or this one on another runtime. */
	program?: string[];
}

export class World {
	readonly root: string;
	/** Alone in its parent, so a sandbox can mount that instead. */
	readonly workspace: string;
	readonly home: string;
	readonly agentDir: string;
	readonly tmp: string;
	/** Where Pi's loader, jiti, keeps transpiled extensions. It starts as a copy, so no test affects another. */
	readonly transpileCache: string;
	/** First on PATH. */
	readonly bin: string;
	readonly sbx: Sbx;
	/** All the variables that programs in this world get. */
	readonly env: NodeJS.ProcessEnv;
	readonly #cleanups: (() => unknown)[] = [];
	#names = 0;

	/** With a test's context it cleans up after the test; without, call `close`. */
	constructor(test?: { after(cleanup: () => unknown): void }, options: WorldOptions = {}) {
		this.root = realpathSync(mkdtempSync(join(options.parent ?? tmpdir(), "pi-sbx-")));
		this.workspace = this.folder("projects/workspace");
		this.home = this.folder("home");
		this.agentDir = this.folder("home/.pi/agent");
		this.tmp = this.folder("tmp");
		this.transpileCache = join(this.tmp, "jiti");
		if (existsSync(TRANSPILE_CACHE)) cpSync(TRANSPILE_CACHE, this.transpileCache, { recursive: true });
		this.bin = this.folder("bin");
		this.sbx = new Sbx(this.folder("sbx"), this.bin, this.workspace);
		this.env = {
			PATH: [this.bin, hostPath].join(delimiter),
			HOME: this.home,
			TMPDIR: this.tmp,
			LANG: "C.UTF-8",
			PI_CODING_AGENT_DIR: this.agentDir,
			PI_OFFLINE: "1",
			PI_SBX_BIN_DIR: binDir,
			SBX_STAND_IN_DIR: this.sbx.folder,
			...confineClients(this.folder("clients"), this.bin),
			NODE_COMPILE_CACHE: join(root, "node_modules/.cache/node"),
		};
		test?.after(() => this.close());
		if (options.sbx ?? true) this.sbx.install();
		this.write(options.files ?? {});
	}

	/** Makes a folder outside the workspace, and returns its path. */
	folder(name: string, files: Files = {}): string {
		const path = join(this.root, name);
		mkdirSync(path, { recursive: true });
		writeFiles(path, files);
		return path;
	}

	/** A path in the workspace. */
	path(name: string): string {
		return join(this.workspace, name);
	}

	write(files: Files): void {
		writeFiles(this.workspace, files);
	}

	read(name: string): string {
		return readFileSync(this.path(name), "utf8");
	}

	/** Writes an extension whose factory has this body, with `pi` in scope, and returns its path. */
	extension(body: string): string {
		const name = `extension-${++this.#names}.ts`;
		return join(this.folder("extensions", { [name]: `export default function (pi) {\n${body}\n}\n` }), name);
	}

	/** Runs a host program, by default in the workspace. */
	run(program: string, args: string[], options: RunOptions = {}): Promise<Finished> {
		return run(program, args, { cwd: this.workspace, ...options, env: { ...this.env, ...options.env } });
	}

	/** Starts Pi, and waits until it takes commands. The sandbox may not be ready yet: see `Pi.ready`. */
	async startPi(options: PiOptions = {}): Promise<Pi> {
		// Another Pi has to show that its own loader takes the extension.
		if (options.program) removeTree(this.transpileCache);
		const args = [...piCommand(options), "--mode", "rpc"];
		const modelRecord = join(this.root, `model-${++this.#names}.json`);
		const pi = new Pi(args, options.cwd ?? this.workspace, { ...this.env, ...options.env }, modelRecord);
		this.onClose(() => pi.destroy());
		await pi.request({ type: "get_state" });
		return pi;
	}

	/** Runs Pi unattended, with no UI, for one turn that makes these calls one after another. */
	async print(calls: Call[], options: PiOptions = {}): Promise<Finished & { results: ToolResult[] }> {
		const [program, ...args] = [...piCommand(options), "--mode", "json", "--print"];
		const input = script(calls.map((call) => [call])).prompt;
		const { cwd = this.workspace, env } = options;
		const finished = await this.run(program, args, { cwd, env, input });
		const records = finished.stdout.split("\n").flatMap((line) => (line ? [JSON.parse(line)] : []));
		const ends = records.filter(({ type }) => type === "tool_execution_end");
		return { ...finished, results: ends.map(({ result, isError }) => toolResult(result, isError)) };
	}

	/** What lives on the host with this world's variables (Pi, controllers, sbx clients), and all below it. */
	processes(): Process[] {
		const all = allProcesses();
		const marked = all.filter(({ pid }) => hasVariable(pid, `SBX_STAND_IN_DIR=${this.sbx.folder}`));
		return [...new Set(marked.flatMap((each) => [each, ...descendants(each.pid, all)]))];
	}

	/** Cleanups run last first, before the world goes. */
	onClose(cleanup: () => unknown): void {
		this.#cleanups.push(cleanup);
	}

	async close(): Promise<void> {
		try {
			for (const cleanup of this.#cleanups.splice(0).reverse()) await cleanup();
		} finally {
			if (process.platform === "linux") for (const { pid } of this.processes()) signal(pid);
			await this.sbx.stopAll();
			removeTree(this.root);
		}
	}
}

/** The command line of Pi with the scripted model. */
export function piCommand({
	before = [],
	product = root,
	after = [],
	args = [],
	program = process.env.PI_SBX_TEST_PI_BINARY
		? [process.env.PI_SBX_TEST_PI_BINARY]
		: [process.execPath, piCli],
}: PiOptions = {}): string[] {
	const extensions = [
		join(import.meta.dirname, "model.ts"),
		...before,
		...(product ? [product] : []),
		...after,
	];
	return [
		...program,
		...extensions.flatMap((path) => ["--extension", path]),
		"--model",
		"scripted/model",
		...args,
	];
}
