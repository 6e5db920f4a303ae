/**
 * An extension whose tool runs in pi-sbx's sandbox, where a repository's hooks and configuration
 * cannot reach the host. It also shows the branch in the footer whenever a sandbox becomes ready.
 *
 *     pi --extension examples/git-status.ts
 */

import type { ExtensionAPI, ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import { type SandboxApi, withSandboxApi } from "pi-sbx/api";
import { Type } from "typebox";

export default function gitStatus(pi: ExtensionAPI): void {
	let sandbox: SandboxApi | undefined;
	let ui: ExtensionUIContext | undefined;

	pi.on("session_start", (_event, context) => {
		ui = context.ui;
	});

	withSandboxApi(pi, (api) => {
		sandbox = api;
		api.onChange(async ({ phase }) => {
			if (phase !== "ready") return ui?.setStatus("branch", undefined);
			const { content } = await api.runTool("bash", { command: "git branch --show-current 2>/dev/null" });
			// What comes out of a sandbox is not to be trusted with the terminal.
			const branch =
				content[0]?.type === "text" ? /^([\w./-]{1,60})\n$/.exec(content[0].text)?.[1] : undefined;
			ui?.setStatus("branch", branch);
		});
	});

	pi.registerTool({
		name: "git_status",
		label: "git status",
		description: "Lists the changed files of the repository in the sandbox.",
		parameters: Type.Object({}),
		execute: (_id, _input, signal) => {
			// With no pi-sbx the tool fails. It does not fall back to the host.
			if (!sandbox) throw new Error("git_status needs pi-sbx, which is not loaded.");
			return sandbox.runTool("bash", { command: "git status --short", timeout: 30 }, { signal });
		},
	});
}
