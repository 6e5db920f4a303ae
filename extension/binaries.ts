/** Where the controller is. */

import { existsSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

export const PACKAGE_DIR: string = dirname(dirname(fileURLToPath(import.meta.url)));

export async function findController(
	_onProgress: (text: string) => void,
	_signal: AbortSignal,
): Promise<string> {
	const folder = resolve(process.env.PI_SBX_BIN_DIR || join(PACKAGE_DIR, "dist"));
	const controller = join(folder, `pi-sbx-${process.platform}-${process.arch}`);
	if (existsSync(controller)) return controller;
	throw new Error(
		`The pi-sbx controller is missing: there is no ${controller}. Run scripts/build in ${PACKAGE_DIR}, or reinstall pi-sbx.`,
	);
}
