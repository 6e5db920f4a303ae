// Where the product and the programs that tests need are on this machine.
import { accessSync, constants, existsSync, readFileSync, realpathSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";

export const root = resolve(import.meta.dirname, "../..");
export const binDir = resolve(process.env.PI_SBX_BIN_DIR ?? join(root, "dist"));
export const arch = process.arch === "x64" ? "x86_64" : "aarch64";
export const WORKER_ARCHITECTURES = readFileSync(join(root, "targets.txt"), "utf8").match(/^\w+/gm);
export const controller = join(binDir, `pi-sbx-${process.platform}-${process.arch}`);
export const worker = join(binDir, `pi-sbx-worker-${arch}`);
export const standIn = join(root, "dist/sbx-stand-in");
/** Pi's command line program. `PI_SBX_TEST_PI` names another version's. */
export const piCli = process.env.PI_SBX_TEST_PI ?? join(root, "node_modules/.bin/pi");

export const toolsDir = process.env.PI_SBX_TOOLS_DIR ?? join(root, ".tools");

/** PATH with what the scripts installed, so that `node --test FILE` works by itself too. */
export const hostPath = [join(toolsDir, "bin"), process.env.PATH].join(delimiter);

/** The real path of a program on this machine. */
export function lookUp(program: string): string | undefined {
	for (const folder of hostPath.split(delimiter)) {
		try {
			accessSync(join(folder, program), constants.X_OK);
			return realpathSync(join(folder, program));
		} catch {}
	}
	return undefined;
}

export function which(program: string): string {
	const path = lookUp(program);
	if (!path) throw new Error(`${program} is not installed. scripts/test gets it.`);
	return path;
}

/** A file that scripts/test puts in the tools folder. */
export function installed(name: string): string {
	const path = join(toolsDir, name);
	if (!existsSync(path))
		throw new Error(`${path} is missing. Run this test with scripts/test, which gets it.`);
	return realpathSync(path);
}

export function built(path: string): string {
	if (!existsSync(path)) throw new Error(`${path} is not built. Run scripts/test --quick.`);
	return path;
}
