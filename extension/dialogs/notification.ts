/**
 * Calls a user who has looked away back to an open dialog.
 *
 * Pi reports a dialog only as program status (OSC 7501), which few terminals know and tmux does not pass on.
 */

import type { Terminal } from "@earendil-works/pi-tui";

/** Someone who is watching has pressed a key by then, or is reading and loses little by a bell. */
const AWAY_MS = 3000;
/** The text is fixed, so nothing from a sandbox gets into an escape sequence. */
const TEXT = "A sandbox question waits for your answer";
const BELL = "\x07";

/** Rings the bell and asks for a desktop notification, unless the returned function is called soon. */
export function notifyUnlessCancelled(terminal: Terminal): () => void {
	if (process.env.PI_SBX_NOTIFY === "0") return () => {};
	const timer = setTimeout(() => terminal.write(desktopNotification(process.env) + BELL), AWAY_MS);
	return () => clearTimeout(timer);
}

/** Only one sequence is sent, since some terminals know several. One that knows none ignores it. */
function desktopNotification({
	KITTY_WINDOW_ID,
	LC_TERMINAL,
	TERM,
	TERM_PROGRAM,
}: NodeJS.ProcessEnv): string {
	if (KITTY_WINDOW_ID || TERM === "xterm-kitty") return `\x1b]99;o=unfocused;Pi: ${TEXT}\x1b\\`;
	if (TERM_PROGRAM === "iTerm.app" || LC_TERMINAL === "iTerm2") return `\x1b]9;Pi: ${TEXT}\x1b\\`;
	return `\x1b]777;notify;Pi;${TEXT}\x1b\\`;
}
