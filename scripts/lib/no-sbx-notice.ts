// For scripts/run. Pi's screen would cover anything that the script printed.
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

const NOTICE =
	"sbx is not installed, so tools run in the built-in sandbox: this folder is writable, and you are asked before it reaches a domain.";

export default function noSbxNotice(pi: ExtensionAPI): void {
	pi.on("session_start", ({ reason }, { hasUI, ui }) => {
		if (reason !== "startup") return;
		if (hasUI) ui.notify(NOTICE, "info");
		else console.error(NOTICE);
	});
}
