// A launcher's part: the real worker, listening in a sandbox of its own.
import { join } from "node:path";
import { until, type World, worker } from "../support/index.ts";
import type { SandboxOptions } from "../support/sandbox.ts";
import { createGuest } from "./guests.ts";

export const LISTENER_CWD = "/var/tmp/project";
const WORKER = "/opt/pi-sbx-worker";

export function prepareListener(
	world: World,
	options: SandboxOptions & { worker?: string } = {},
	socketName = "worker.sock",
) {
	const folder = world.folder("sockets");
	const guest = createGuest(world, {
		...options,
		mounts: [{ host: folder, guest: "/run/pi" }],
		binds: { [WORKER]: options.worker ?? worker },
		files: { [`${LISTENER_CWD}/`]: "", ...options.files },
	});
	return {
		guest,
		socket: join(folder, socketName),
		/** Returns a list that gets what it prints after it has said that it listens. */
		async listen() {
			const { stderr } = guest.exec([WORKER, "listen", `/run/pi/${socketName}`], LISTENER_CWD);
			const complaints: string[] = [];
			await until(() => stderr.read()?.includes("\n"), "the listener");
			stderr.on("data", (text) => complaints.push(String(text)));
			return complaints;
		},
	};
}
