// A guest behind the tests' External Sandbox server, laid out as the real servers do it.
import assert from "node:assert/strict";
import type { World } from "../../support/index.ts";
import type { SandboxOptions } from "../../support/sandbox.ts";
import { createGuest } from "../guests.ts";
import { machineOf } from "./guest.ts";
import { type ServerOptions, startServer } from "./server.ts";

export const MOUNT_POINT = "/mnt/project";

/** By default it mounts the workspace. When the world ends, no request may have broken the protocol. */
export async function startExternal(world: World, image: SandboxOptions = {}, options: ServerOptions = {}) {
	const guest = createGuest(world, { mounts: [{ host: world.workspace, guest: MOUNT_POINT }], ...image });
	const server = await startServer(world, machineOf(guest), options);
	world.onClose(() => assert.deepEqual(server.violations, []));
	return { guest, server, url: server.url };
}
