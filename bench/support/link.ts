// A controller driven directly, with no Pi.

import { LINK_VERSION } from "../../extension/generated.ts";
import { Controller, type ControllerEvents } from "../../extension/link/controller.ts";
import { controller, root, type World } from "../../tests/support/index.ts";

export function startController(world: World, events: ControllerEvents): Controller {
	const args = [`--link-version=${LINK_VERSION}`, `--package-dir=${root}`, `--cwd=${world.workspace}`];
	return new Controller(controller, ["serve", ...args], events);
}
