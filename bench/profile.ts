// What a slow login profile costs a command.
import { job, SMALL_JOBS } from "./support/jobs.ts";
import { against, figure, median, spread, table } from "./support/report.ts";
import { withRig } from "./support/rig.ts";
import { turnAbout } from "./support/timing.ts";

/** Takes as long as nvm and pyenv do, and exports about as much. */
const HEAVY = `sleep 0.138
for i in $(seq 30); do PATH=$HOME/.tool$i/bin:$PATH; export TOOL_$i=$HOME/.tool$i; done
export PATH
`;

const measure = (profile: string, exported: RegExp): Promise<number[][]> =>
	withRig({ sandbox: { files: { "/home/agent/.profile": profile } } }, async (rig) => {
		await rig.ours(job("bash", { command: 'echo "[$TOOL_30]"' }, exported));
		const [login] = await turnAbout(10, () =>
			rig.ours(job("bash", { command: "bash -lc true" }, /no output/)),
		);
		return [login, ...(await turnAbout(500, () => rig.ours(SMALL_JOBS.bash)))];
	});

const [emptyLogin, empty] = await measure("", /^\[\]/);
const [heavyLogin, heavy] = await measure(HEAVY, /tool30/);
const ratio = median(heavy) / median(empty);
const row = table("Login profile", ["Command", "Empty profile, ms", "Heavy profile, ms", "× empty", "Goal"]);
row("`bash -lc true`", spread(emptyLogin), spread(heavyLogin), "", "");
row("`true`", spread(empty), spread(heavy), figure(ratio), against(ratio, 2));
