// Awkward calls to bash.
import { bash, type Case } from "./case.ts";

const commands = (...list: string[]): Case => ({ calls: list.map((command) => bash(command)) });
const repeat = (character: string, count: number) => `head -c ${count} /dev/zero | tr '\\0' '${character}'`;

export const bashCases: Record<string, Case> = {
	"bash reports how a command ended": commands(
		"true",
		"",
		"exit 3",
		"echo out; exit 255",
		"echo err >&2; false",
		"kill -TERM $$",
		"echo last words; kill -KILL $$",
	),
	"bash starts a plain shell in the workspace": commands(
		'pwd; echo "$#"; shopt -q login_shell || echo plain',
		"cat; readlink /proc/self/fd/0",
		"grep -E '^Sig(Blk|Ign)' /proc/self/status",
		"read -r pid _ _ _ group session _ < /proc/$$/stat; echo $((pid == group)) $((pid == session))",
		'echo "$PI_PROVIDER $PI_MODEL $PI_REASONING_LEVEL $PI_SESSION_ID"',
		"yes | head -1; echo made > file",
	),
	"bash passes on any bytes": commands(
		"printf '\\033[31mred\\033[0m\\r\\na\\rb\\0c'",
		"printf '\\357\\273\\277a\\357\\273\\277'",
		"printf 'caf\\351 \\342\\202'",
		"printf '\\342\\202'; sleep 0.05; printf '\\254'",
		"echo 'é 日本 😀'; echo; echo",
	),
	"bash keeps the tail of long output": commands(
		"seq 2000",
		"seq 2001",
		"seq 5000; exit 2",
		"seq -f '%0100g' 1000",
		repeat("x", 51_200),
		`${repeat("x", 51_200)}; echo`,
		repeat("x", 60_000),
		`${repeat("x", 60_000)}; echo`,
		`${repeat("x", 60_000)}; echo; echo`,
		repeat("\\377", 20_000),
		"for _ in $(seq 20000); do printf 日; done",
		"seq 300000",
	),
	"bash checks and obeys a timeout": {
		calls: [
			...[0, -1, 1e10, 600, "600"].map((timeout) => bash("echo ran", { timeout })),
			bash("sleep 600", { timeout: 0.05 }),
		],
	},
	"bash leaves a quiet background job behind": commands("sleep 5 & echo started"),
};
