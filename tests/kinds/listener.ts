// A launcher's part: the real worker, listening in a sandbox of its own.
import { once } from "node:events";
import { join } from "node:path";
import { type World, worker } from "../support/index.ts";
import type { SandboxOptions } from "../support/sandbox.ts";
import { createGuest } from "./guests.ts";

export const LISTENER_CWD = "/var/tmp/project";
const WORKER = "/opt/pi-sbx-worker";

export function prepareListener(world: World, options: SandboxOptions = {}, socketName = "worker.sock") {
	const folder = world.folder("sockets");
	const guest = createGuest(world, {
		...options,
		mounts: [{ host: folder, guest: "/run/pi" }],
		binds: { [WORKER]: worker },
		files: { [`${LISTENER_CWD}/`]: "", ...options.files },
	});
	return {
		guest,
		socket: join(folder, socketName),
		/** It says when it listens. */
		listen: () => once(guest.exec([WORKER, "listen", `/run/pi/${socketName}`], LISTENER_CWD).stderr, "data"),
	};
}
