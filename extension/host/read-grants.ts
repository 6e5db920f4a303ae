/** The few host files that `read` may read with no approval, because Pi itself sends the model to them. */

import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import {
	type AgentToolResult,
	type ExtensionAPI,
	type ExtensionToolContext,
	getDocsPath,
	getExamplesPath,
	getReadmePath,
	type ReadToolInput,
} from "@earendil-works/pi-coding-agent";
import { mayHideFiles } from "../routing/state.ts";
import type { Services } from "../services.ts";
import { visible } from "../text.ts";
import { isRouted } from "../tools/names.ts";
import { toolSettings } from "../tools/pi-tools.ts";
import { hostPath, isWithin, realPath } from "./files.ts";
import { runPinned } from "./pinned-tools.ts";

const PI_TEMPORARY_FILE = /^pi-((bash|codemode|mcp)-[0-9a-f]{16}|clipboard-[0-9a-f-]{36})\.\w+$/;

/** A granted folder or file: the path that the model knows, and its real path when it was first seen. */
interface Root {
	named: string;
	real: string;
}

export class ReadGrants {
	readonly #pi: ExtensionAPI;
	readonly #services: Services;
	readonly #docs: Root[];
	/** The skills, by the name of their command. */
	readonly #skills = new Map<string, { root?: Root; file: Root }>();
	readonly #hostOverflows = new Set<unknown>();

	constructor(pi: ExtensionAPI, services: Services) {
		this.#pi = pi;
		this.#services = services;
		this.#docs = [getReadmePath(), getDocsPath(), getExamplesPath()].map(pinned);
		this.pinSkills();
	}

	/** Records each new skill's real path, so that a symlink put there later changes nothing. */
	pinSkills(): void {
		for (const { name, source, sourceInfo } of this.#pi.getCommands()) {
			if (source !== "skill" || this.#skills.has(name)) continue;
			const file = pinned(sourceInfo.path);
			const folder = { named: dirname(file.named), real: dirname(file.real) };
			const isFolder = basename(file.named) === "SKILL.md" && realPath(folder.named) === folder.real;
			// A skill's file in the workspace could be a symlink to any file at all.
			const escapesWorkspace =
				this.#sandboxCanWrite(join(realPath(folder.named), basename(file.named))) &&
				!this.#sandboxCanWrite(file.real);
			this.#skills.set(name, { file, root: escapesWorkspace ? undefined : isFolder ? folder : file });
		}
	}

	/** Whether a `/skill:name` may run. Pi reads the skill's file again for it, and follows any symlink. */
	allowsSkillCommand(text: string): boolean {
		if (!text.startsWith("/skill:") || this.#services.router.choice.host) return true;
		this.pinSkills();
		const skill = this.#skills.get(text.slice(1).split(" ", 1)[0]);
		if (!skill) return true;
		const leadsTo = realPath(skill.file.named);
		if (skill.root && leadsTo === skill.file.real) return true;
		const problem = `The skill was not loaded: ${skill.file.named} is in the workspace and leads to ${leadsTo}.`;
		this.#services.ui.notify(
			"warning",
			`${visible(problem)} Check who made that symlink, and replace it with the file.`,
		);
		return false;
	}

	noteHostResult({ details }: AgentToolResult<unknown>): void {
		const overflow = (details as { fullOutputPath?: unknown } | undefined)?.fullOutputPath;
		if (overflow) this.#hostOverflows.add(overflow);
	}

	/** Reads the file from the host if it is granted, and otherwise returns nothing. */
	read(
		input: ReadToolInput,
		signal: AbortSignal | undefined,
		context: ExtensionToolContext,
	): Promise<AgentToolResult<unknown>> | undefined {
		const target = this.#grantedFile(hostPath(input.path, context.cwd));
		if (target === undefined) return undefined;
		return runPinned("read", input, { target, settings: toolSettings(this.#pi), context, signal });
	}

	#grantedFile(path: string): string | undefined {
		if (
			PI_TEMPORARY_FILE.test(basename(path)) &&
			dirname(path) === join(tmpdir()) &&
			this.#wasCreatedByPi(path)
		) {
			return join(realPath(tmpdir()), basename(path));
		}
		for (const root of [...this.#docs, ...[...this.#skills.values()].map((skill) => skill.root)]) {
			const base = root && [root.named, root.real].find((base) => isWithin(path, base));
			if (!root || base === undefined) continue;
			if (!this.#sandboxCanWrite(root.real)) {
				const real = realPath(path);
				if (isWithin(real, root.real)) return real;
			} else if (mayHideFiles(this.#services.router.state)) continue;
			else if (this.#services.router.status.phase !== "ready") return root.real + path.slice(base.length);
			else if (!this.#sandboxCanWrite(path, true)) return root.real + path.slice(base.length);
		}
		return undefined;
	}

	/**
	 * Whether any sandbox of this session could write the path, or with `now` only the ready one.
	 * Without `now` the workspace always counts, since no mount is known before a sandbox is ready.
	 */
	#sandboxCanWrite(path: string, now = false): boolean {
		const { context, router } = this.#services;
		const { folders, status } = router.state;
		const shared = (now ? (status.sandbox?.folders ?? []) : folders).filter((folder) => folder.writable);
		return (
			shared.some((folder) => isWithin(path, folder.host)) || (!now && isWithin(path, realPath(context.cwd)))
		);
	}

	/** Whether Pi named the file, and not the model or the sandbox. */
	#wasCreatedByPi(path: string): boolean {
		if (this.#hostOverflows.has(path)) return true;
		return this.#services.context.sessionManager.getEntries().some((entry) => {
			if (entry.type !== "message") return false;
			const { message } = entry;
			if (message.role === "bashExecution") return message.fullOutputPath === path;
			const isPasted = basename(path).startsWith("pi-clipboard-");
			if (message.role === "user")
				return isPasted && JSON.stringify(message.content).includes(basename(path));
			if (message.role !== "toolResult" || isRouted(message.toolName) || isPasted) return false;
			if (/\.(log|txt)$/.test(path) && !basename(path).startsWith("pi-mcp-")) {
				return (message.details as { fullOutputPath?: unknown } | undefined)?.fullOutputPath === path;
			}
			return JSON.stringify(message.content).includes(basename(path));
		});
	}
}

function pinned(path: string): Root {
	return { named: path, real: realPath(path) };
}
