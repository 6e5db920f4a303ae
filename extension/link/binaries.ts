/** Finds the controller's binary. An install from source has none until its first build. */

import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

export const PACKAGE_DIR: string = resolve(fileURLToPath(import.meta.url), "../../..");
const CONTROLLER = `pi-sbx-${process.platform}-${process.arch}`;

/**
 * Returns the controller's path; the workers are in the same folder. A rejection's message has the
 * cause and the fix.
 */
export async function findController(
	agentDir: string,
	onProgress: (text: string) => void,
	signal: AbortSignal,
): Promise<string> {
	const chosen = process.env.PI_SBX_BIN_DIR;
	const path = resolve(chosen || join(PACKAGE_DIR, "dist"), CONTROLLER);
	if (existsSync(path)) return path;

	const missing = `The pi-sbx controller is missing: there is no ${path}.`;
	if (chosen)
		throw new Error(`${missing} Unset PI_SBX_BIN_DIR, or fill that folder with \`scripts/build --out\`.`);
	if (!existsSync(join(PACKAGE_DIR, "scripts/build"))) throw new Error(`${missing} Reinstall pi-sbx.`);
	// Loaded late, so that only an install from source pays for it.
	const { buildOnce } = await import("./first-build.ts");
	return join(await buildOnce(PACKAGE_DIR, agentDir, onProgress, signal), CONTROLLER);
}
