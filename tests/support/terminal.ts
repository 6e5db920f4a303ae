// Real Pi in its terminal interface, or another program, under a tmux server of the world's own.
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { type Call, script } from "./calls.ts";
import { shellWord } from "./clients.ts";
import { which } from "./host.ts";
import { until } from "./wait.ts";
import { type PiOptions, piCommand, type World } from "./world.ts";

export class Terminal {
	readonly #world: World;

	/** Starts Pi, or these words. Wait for its footer or its prompt before you type. */
	constructor(
		world: World,
		options: PiOptions & { words?: string[] } = {},
		{ columns = 110, rows = 60 } = {},
	) {
		this.#world = world;
		const size = ["-x", `${columns}`, "-y", `${rows}`];
		this.#tmux(
			"new-session",
			"-d",
			...size,
			"-c",
			options.cwd ?? world.workspace,
			...(options.words ?? piCommand(options)),
		);
		world.onClose(() => world.run(which("tmux"), ["-S", this.#socket, "kill-server"]));
	}

	get screen(): string {
		return this.#tmux("capture-pane", "-p", "-J");
	}

	get screenInColour(): string {
		return this.#tmux("capture-pane", "-p", "-e", "-N");
	}

	/** From now on, copies all that Pi writes to the terminal into this file. */
	record(path: string): void {
		this.#tmux("pipe-pane", `cat >${shellWord(path)}`);
	}

	/** Returns the screen once it shows this. */
	until(wanted: RegExp, isShown = true): Promise<string> {
		const probe = () => {
			const { screen } = this;
			return wanted.test(screen) === isShown && screen;
		};
		return until(probe, () => `${wanted} to ${isShown ? "show on" : "leave"}:\n${this.screen}`);
	}

	/** In one burst. tmux's names, such as `Enter` and `Down`, are keys; any other text is typed. */
	press(...keys: string[]): void {
		this.#tmux("send-keys", "--", ...keys);
	}

	resize(columns: number, rows: number): void {
		this.#tmux("resize-window", "-x", `${columns}`, "-y", `${rows}`);
	}

	paste(text: string): void {
		this.#tmux("set-buffer", "--", text);
		this.#tmux("paste-buffer", "-p");
	}

	submit(line: string): void {
		this.paste(line);
		this.press("Enter");
	}

	/** Starts a turn of several steps, each a list of calls made at once. */
	startSteps(...steps: Call[][]): void {
		this.submit(script(steps).prompt);
	}

	/** Answers an open dialog as someone who has read it. */
	async choose(option: string): Promise<void> {
		let screen = await this.until(/enter select/);
		while (!screen.includes(`→ ${option}`)) {
			const [selected] = screen.match(/→ .*/);
			this.press("Down");
			screen = await until(() => !this.screen.includes(selected) && this.screen, `${option} in:\n${screen}`);
		}
		this.press("Enter");
	}

	get #socket(): string {
		return join(this.#world.root, "tmux.sock");
	}

	#tmux(...args: string[]): string {
		const options = { env: this.#world.env, encoding: "utf8" };
		return execFileSync(which("tmux"), ["-u", "-f", "/dev/null", "-S", this.#socket, ...args], options);
	}
}
