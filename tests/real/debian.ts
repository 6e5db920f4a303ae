// Running the programs that scripts/lib/debian.sh has unpacked, for the tests' virtual machines.
import { join } from "node:path";

/** As with sbx, a file server is an ordinary user, whom the guest knows as 1000. That holds for root too. */
export const AS_GUEST_USER = ["unshare", "--map-user=1000", "--map-group=1000"];
/** The kernel then ends it with this process, however that ends. */
export const AS_CHILD = ["setpriv", "--pdeathsig", "KILL"];

/** The command line of a program in `system`, by that system's own loader, so that it runs on any Linux. */
export function programIn(system: string, path: string, ...args: string[]): [string, string[]] {
	const libraries = join(system, "usr/lib/x86_64-linux-gnu");
	const loader = join(libraries, "ld-linux-x86-64.so.2");
	return [loader, ["--library-path", libraries, join(system, path), ...args]];
}
