// The routing reducer, with no Pi, no controller and no real time.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { CALL_WAIT_MS, type Phase, type SandboxName } from "../extension/generated.ts";
import { nextDeadline } from "../extension/routing/calls.ts";
import { isPlausibleName } from "../extension/routing/names.ts";
import { reduce } from "../extension/routing/reducer.ts";
import {
	type Choice,
	type Effect,
	type Event,
	initialState,
	mayHideFiles,
	type SessionFileLocation,
	type State,
} from "../extension/routing/state.ts";

type Given = Partial<Parameters<typeof initialState>[0]>;
/** An event, one for the current generation, or milliseconds to let pass. */
type Step = Event | ((generation: number) => Event) | number;

const HOST: Choice = { host: true };
const DISCOVERY: Choice = { host: false };
const sandbox = (which: string): Choice => ({ host: false, which });

const CAPABILITIES = { enforcesPolicy: false, isRestorable: true };
const DEV: SandboxName = { which: "dev", spellings: ["dev", "long-dev"], capabilities: CAPABILITIES };
const FOLDER = { host: "/project", sandbox: "/project", writable: true };

const start = (stored?: Choice, location: SessionFileLocation = "agentDir"): Event => ({
	type: "start",
	stored,
	location,
});
const choose = (choice: Choice, spellings?: string[]): Event => ({ type: "choose", choice, spellings });
const call = (id: number): Event => ({ type: "call", id });
const status =
	(phase: Phase) =>
	(generation: number): Event => ({
		type: "status",
		generation,
		phase,
		name: DEV,
		capabilities: CAPABILITIES,
		sandbox: phase === "ready" ? { cwd: "/project", folders: [FOLDER], worker: "w1", briefing: null } : null,
	});
const nameChecked =
	(isRestorable: boolean) =>
	(generation: number): Event => ({ type: "storedNameChecked", generation, isRestorable });
const fileChecked =
	(isTrusted: boolean) =>
	(generation: number): Event => ({ type: "sessionFileChecked", generation, isTrusted });
const startFailed = (generation: number): Event => ({
	type: "controllerStartFailed",
	generation,
	cause: "It is missing.",
});
const nameCheckEnded = (generation: number): Event => ({ type: "nameCheckEnded", generation });
const absent = (generation: number): Event => ({ type: "absent", generation });
const ready = status("ready");
const STARTED: Event = { type: "controllerStarted" };
const EXITED: Event = { type: "controllerExited", cause: "It stopped." };
const CONNECTED: Step[] = [start(), STARTED, ready];

function deepFreeze<T>(value: T): T {
	if (typeof value === "object" && value !== null) Object.values(Object.freeze(value)).forEach(deepFreeze);
	return value;
}

/** Feeds steps to the reducer. Each state is frozen, so a reducer that changes its input throws. */
class Run {
	state: State;
	/** The effects of the last `next`. */
	effects: Effect[] = [];
	#now = 0;

	constructor(steps: Step[], given: Given = {}) {
		this.state = initialState({ isStrict: false, ...given });
		this.next(...steps);
	}

	next(...steps: Step[]): this {
		this.effects = [];
		for (const step of steps) {
			if (typeof step === "number") this.#now += step;
			const event = typeof step === "function" ? step(this.state.generation) : step;
			const { state, effects } = reduce(
				deepFreeze(this.state),
				typeof event === "number" ? { type: "tick" } : event,
				this.#now,
			);
			this.state = state;
			this.effects.push(...effects);
		}
		return this;
	}

	only<Type extends Effect["type"]>(type: Type): Extract<Effect, { type: Type }>[] {
		return this.effects.filter((effect): effect is Extract<Effect, { type: Type }> => effect.type === type);
	}

	/** `host`, `discovery`, `suspended` or the sandbox's name. */
	get place(): string {
		const { choice, suspension } = this.state;
		return choice.host ? "host" : suspension ? "suspended" : (choice.which ?? "discovery");
	}

	get warnings(): string {
		return this.only("notify")
			.flatMap(({ level, text }) => (level === "warning" ? text : []))
			.join("\n");
	}

	/** What became of each call. */
	get calls(): string {
		const outcome = (effect: Effect) =>
			effect.type === "sendCall"
				? `${effect.id} sent in ${effect.generation}`
				: effect.type === "refuseCall"
					? `${effect.id} ${effect.failure.kind}: ${effect.failure.message}`
					: [];
		return this.effects.flatMap(outcome).join("\n");
	}
}

const NONE = /^$/;

describe("where tools run", () => {
	const RESUME: Event = { type: "start", resumed: HOST, location: "none" };
	const REQUIRE: Event = { type: "require", which: "dev" };
	const CHECK: Event = { type: "nameCheckStarted" };
	const [STRICT, LAUNCHER] = [/sandboxing stays on/, /allows only sandbox dev/];
	const [NO_HOST, NO_NAME] = [/^Host mode was not restored/, /^Sandbox far was not restored/];
	const hostAndName = { host: true, which: "far" };
	const cases: Record<string, [Given, Step[], place: string, warnings?: RegExp]> = {
		"nothing chosen means discovery": [{}, [start()], "discovery"],
		"a reload goes before the launcher": [{ required: "dev" }, [RESUME], "host"],
		"the launcher goes before the flag": [{ required: "dev", option: "off" }, [start(HOST)], "dev"],
		"the flag goes before the session": [{ option: "flag" }, [start(HOST)], "flag"],
		"the flag `off` means the host": [{ option: "off" }, [start(sandbox("dev"))], "host"],
		"the flag `host` means the host": [{ option: "host" }, [start()], "host"],
		"a revoked `off` gives way to the session": [
			{ option: "off", offRevoked: true },
			[start(sandbox("dev"))],
			"dev",
		],
		"choosing a sandbox revokes `off`": [
			{ option: "off" },
			[start(), choose(DISCOVERY), start()],
			"discovery",
		],

		"strict refuses the flag": [{ isStrict: true, option: "off" }, [start()], "discovery", STRICT],
		"strict refuses the session": [{ isStrict: true }, [start(hostAndName)], "far", STRICT],
		"strict refuses a reload": [{ isStrict: true }, [RESUME], "discovery", STRICT],
		"strict refuses the user": [{ isStrict: true }, [start(sandbox("dev")), choose(HOST)], "dev", STRICT],

		"a launcher ends host mode": [{ option: "off" }, [start(), REQUIRE], "dev"],
		"a launcher refuses another name": [{}, [start(), REQUIRE, choose(sandbox("b"), ["b"])], "dev", LAUNCHER],
		"a launcher allows another spelling": [
			{ required: "dev" },
			[start(), choose(HOST), choose(sandbox("long-dev"), DEV.spellings)],
			"dev",
		],
		"a launcher allows a spelling from the status": [
			{ required: "dev" },
			[...CONNECTED, choose(HOST), choose(sandbox("long-dev"))],
			"dev",
		],
		"a new launcher's name forgets those spellings": [
			{ required: "dev" },
			[...CONNECTED, { type: "require", which: "b" }, choose(sandbox("dev"))],
			"b",
			/only sandbox b/,
		],
		"a launcher allows the host": [{ required: "dev" }, [start(), choose(HOST)], "host"],

		"a typed name leaves the host while no controller runs": [{}, [start(HOST), CHECK], "suspended"],
		"a typed name changes nothing while one runs": [{}, [start(HOST), STARTED, CHECK], "host"],
		"a refused name returns to the host": [{}, [start(HOST), CHECK, STARTED, nameCheckEnded], "host"],
		"a refused name does not undo a newer choice": [{}, [start(HOST), CHECK, REQUIRE, nameCheckEnded], "dev"],
		"a name that is too long is dropped": [
			{},
			[start(sandbox("x".repeat(4097)), "workspace"), STARTED],
			"suspended",
			/over 4096 characters/,
		],

		"a session with no file is trusted": [{}, [start(HOST, "none")], "host"],
		"a file in the agent directory is trusted": [{}, [start(sandbox("far"), "agentDir")], "far"],
		"discovery needs no trust": [{}, [start(DISCOVERY, "workspace")], "discovery"],
		"a file in the workspace cannot lead to the host": [{}, [start(HOST, "workspace")], "discovery", NO_HOST],
		"a stored name waits for its check": [
			{},
			[start(sandbox("far"), "workspace"), STARTED, { type: "reselect" }],
			"suspended",
		],
		"a restorable name needs no trust": [{}, [start(sandbox("dev"), "workspace"), nameChecked(true)], "dev"],
		"another name from the workspace is refused": [
			{},
			[start(sandbox("far"), "workspace"), nameChecked(false)],
			"discovery",
			NO_NAME,
		],
		"refused host mode keeps a restorable name": [
			{},
			[start(hostAndName, "workspace"), nameChecked(true)],
			"far",
			NO_HOST,
		],
		"refused host mode drops any other name": [
			{},
			[start(hostAndName, "elsewhere"), nameChecked(false), fileChecked(false)],
			"discovery",
			NO_HOST,
		],
		"a restorable name does not vouch for host mode": [
			{},
			[start(hostAndName, "elsewhere"), nameChecked(true)],
			"suspended",
		],
		"a name that cannot be checked fails with the cause, once": [
			{},
			[start(sandbox("dev"), "elsewhere"), startFailed, startFailed],
			"suspended",
			/^Tools are unavailable\. It is missing\.\n.*$/,
		],
		"off and on do not take an unchecked name on trust": [
			{},
			[start(sandbox("far"), "workspace"), choose(HOST), choose(DISCOVERY), nameChecked(false)],
			"discovery",
			NO_NAME,
		],
		"a file out of reach restores the host": [{}, [start(HOST, "elsewhere"), fileChecked(true)], "host"],
		"a file out of reach restores any name": [
			{},
			[start(sandbox("far"), "elsewhere"), nameChecked(false), fileChecked(true)],
			"far",
		],
		"a late check does not undo the user's choice": [
			{},
			[start(HOST, "elsewhere"), choose(sandbox("dev")), fileChecked(true)],
			"dev",
		],
	};
	for (const [name, [given, steps, place, warnings = NONE]] of Object.entries(cases)) {
		test(name, () => {
			const run = new Run(steps, given);
			assert.equal(run.place, place);
			assert.match(run.warnings, warnings);
		});
	}

	test("only the user's accepted choices are stored", () => {
		const run = new Run([start(), REQUIRE, choose(sandbox("b")), choose(HOST), choose(DISCOVERY)]);
		assert.deepEqual(
			run.only("storeChoice").map(({ choice }) => choice),
			[{ host: true, which: "dev" }, sandbox("dev")],
		);
	});

	test("a stored name outlasts a controller that fails to check it", () => {
		for (const retry of [STARTED, { type: "reselect" }, choose(DISCOVERY)]) {
			const run = new Run([start(sandbox("dev"), "elsewhere"), startFailed]).next(retry);
			assert.equal(run.only("checkStoredName").at(-1).which, "dev");
			assert.equal(run.next(nameChecked(true)).place, "dev");
		}
	});

	test("off and on keep a stored name that is being checked, until another is chosen", () => {
		const run = new Run([start(sandbox("dev"), "elsewhere"), choose(HOST), choose(DISCOVERY)]);
		const stored = () => run.only("storeChoice").map(({ choice }) => choice);
		assert.deepEqual(stored(), [{ host: true, which: "dev" }, sandbox("dev")]);
		run.next(choose(sandbox("b")), choose(DISCOVERY));
		assert.deepEqual(stored(), [sandbox("b"), { host: false, which: undefined }]);
	});

	test("each change of host mode is audited, but not one that a reload resumes", () => {
		const run = new Run([
			RESUME,
			start(HOST, "elsewhere"),
			fileChecked(true),
			choose(HOST),
			choose(DISCOVERY),
			choose(HOST),
			REQUIRE,
		]);
		assert.deepEqual(
			run.only("auditHostMode").map(({ on, source }) => `${source} ${on}`),
			["session false", "session true", "command false", "command true", "launcher false"],
		);
	});

	test("host mode starts no controller", () => {
		assert.deepEqual(new Run([start(HOST), choose(HOST)]).only("startController"), []);
	});

	test("a controller that starts gets only the latest selection", () => {
		assert.deepEqual(new Run([start(), choose(sandbox("dev")), STARTED]).only("select"), [
			{ type: "select", generation: 2, selection: { mode: "sandbox", which: "dev" } },
		]);
		assert.deepEqual(new Run([start(), choose(HOST), STARTED]).only("select"), []);
	});

	test("a sandbox is taken to hide files until its status says otherwise", () => {
		const run = new Run([]);
		const steps = [start(), STARTED, ready, EXITED, choose(sandbox("b"))];
		assert.deepEqual(
			steps.map((step) => mayHideFiles(run.next(step).state)),
			[true, true, false, false, true],
		);
	});
});

describe("a call", () => {
	const HOLD: Event = { type: "holdCalls" };
	const cases: Record<string, [Step[], outcome: RegExp]> = {
		"is sent at once to a running controller": [[...CONNECTED, call(1)], /^1 sent in 1$/],
		"waits for the controller, in order": [
			[start(), call(1), call(2), STARTED],
			/^1 sent in 1\n2 sent in 1$/,
		],
		"still waits just before its deadline": [[start(), call(1), CALL_WAIT_MS - 1], NONE],
		"gives up at its deadline, and is not sent later": [
			[start(), call(1), CALL_WAIT_MS, STARTED],
			/^1 notRun: .*still starting \(no controller yet\).*$/,
		],
		"is told how far the build is": [
			[start(), { type: "buildProgress", progress: "building" }, call(1), CALL_WAIT_MS],
			/still starting \(building\)/,
		],
		"waits while calls are held": [[...CONNECTED, HOLD, call(1), CALL_WAIT_MS], /^1 notRun: .*reading \.pi/],
		"is sent when they are released": [
			[...CONNECTED, HOLD, call(1), { type: "releaseCalls" }],
			/^1 sent in 1$/,
		],
		"is not sent once aborted": [[start(), call(1), { type: "callAborted", id: 1 }, STARTED], NONE],
		"does not move to a new selection": [
			[start(), call(1), choose(sandbox("b")), STARTED],
			/^1 notRun: .*changed the sandbox.*$/,
		],
		"goes to the sandbox that was being restored": [
			[start(sandbox("dev"), "workspace"), call(1), STARTED, nameChecked(true)],
			/^1 sent in 2$/,
		],
		"is refused if the host is restored": [
			[start(HOST, "elsewhere"), call(1), STARTED, fileChecked(true)],
			/^1 notRun: .*sandboxing is off/,
		],
		"is refused in host mode": [[...CONNECTED, choose(HOST), call(1)], /^1 notRun: .*sandboxing is off/],
		"fails with the cause and the fix": [
			[start(), call(1), startFailed],
			/^1 notRun: .*It is missing.*\/sbx on/s,
		],
		"is refused when the session ends": [
			[start(), call(1), { type: "close" }],
			/^1 notRun: .*session has ended/,
		],
		"is refused after a session in host mode": [
			[start(HOST), { type: "close" }, call(1)],
			/^1 notRun: .*session has ended/,
		],
	};
	for (const [name, [steps, outcome]] of Object.entries(cases)) {
		test(name, () => assert.match(new Run(steps).calls, outcome));
	}

	test("sets the next deadline while it waits", () => {
		const run = new Run([start()]);
		const steps = [100, call(1), 500, call(2), CALL_WAIT_MS - 500, STARTED];
		const [first, second] = [100 + CALL_WAIT_MS, 600 + CALL_WAIT_MS];
		assert.deepEqual(
			steps.map((step) => nextDeadline(run.next(step).state)),
			[undefined, first, first, first, second, undefined],
		);
	});
});

describe("a controller that dies", () => {
	const crashes = (count: number): Step[] => Array(count).fill([EXITED, STARTED, ready]).flat();
	const cases: Record<string, [Step[], Phase]> = {
		"is not replaced if it never had a ready sandbox": [[start(), STARTED, status("connecting")], "failed"],
		"is not replaced if its sandbox had failed": [[...CONNECTED, status("failed")], "failed"],
		"is not replaced if its successor never got ready": [[...CONNECTED, EXITED, STARTED], "failed"],
		"is replaced five times in a row": [[...CONNECTED, ...crashes(4)], "reconnecting"],
		"is not replaced a sixth time": [[...CONNECTED, ...crashes(5)], "failed"],
		"is not replaced a sixth time within a minute": [[...CONNECTED, ...crashes(5), 59_999], "failed"],
		"is replaced again if it ran for a minute": [[...CONNECTED, ...crashes(5), 60_000], "reconnecting"],
		"is replaced again if it answered a call": [
			[...CONNECTED, ...crashes(5), { type: "callAnswered" }],
			"reconnecting",
		],
		"is replaced again after a new choice": [
			[...CONNECTED, ...crashes(5), choose(DISCOVERY), ready],
			"reconnecting",
		],
		"leaves host mode alone": [[...CONNECTED, choose(HOST)], "host"],
	};
	for (const [name, [steps, phase]] of Object.entries(cases)) {
		test(name, () => {
			const run = new Run(steps).next(EXITED);
			assert.deepEqual(
				[run.state.status.phase, run.only("startController").length],
				[phase, phase === "reconnecting" ? 1 : 0],
			);
		});
	}

	test("hands its sandbox and worker to the next one", () => {
		assert.deepEqual(new Run(CONNECTED).next(EXITED, STARTED).only("select"), [
			{ type: "select", generation: 2, selection: { mode: "recover", which: "dev", worker: "w1" } },
		]);
	});

	test("is forgotten when a command starts another", () => {
		const run = new Run([start(), STARTED, EXITED]).next(STARTED, call(1));
		assert.deepEqual([run.only("select").length, run.calls], [1, "1 sent in 2"]);
	});
});

describe("in any order of events", () => {
	const REPORTS = [
		ready,
		status("failed"),
		absent,
		startFailed,
		nameChecked(true),
		fileChecked(false),
		nameCheckEnded,
	];
	const WITHOUT_CONSENT: Step[] = [
		...REPORTS,
		...[nameChecked(false), STARTED, STARTED, EXITED, 1500, 60_000],
		...[
			start(),
			start(HOST, "workspace"),
			start({ host: true, which: "dev" }, "elsewhere"),
			start(sandbox("dev"), "workspace"),
		],
		...[choose(DISCOVERY), choose(sandbox("x".repeat(5000)))],
		...(["reselect", "nameCheckStarted", "holdCalls", "releaseCalls", "callAnswered"] as const).map(
			(type) => ({ type }),
		),
		{ type: "require", which: "dev" },
		{ type: "buildProgress", progress: "building" },
	];
	const ALL: Step[] = [
		...WITHOUT_CONSENT,
		fileChecked(true),
		choose(HOST),
		start(HOST),
		{ type: "start", resumed: HOST, location: "none" },
	];

	/** Takes seeded random steps, with calls among them, and checks the run after each. */
	function explore(steps: Step[], given: Given, check: (run: Run, where: string) => void): Run[] {
		return Array.from({ length: 100 }, (_, index) => {
			let seed = index + 1;
			const run = new Run([start()], given);
			for (let step = 0; step < 60; step++) {
				seed = (seed * 48271) % 2147483647;
				run.next(steps[seed % (steps.length + 6)] ?? call(index * 100 + step));
				check(run, `seed ${index + 1}, step ${step}`);
			}
			return run;
		});
	}

	test("no failure leads to the host", () => {
		explore(WITHOUT_CONSENT, {}, (run, where) => assert.notEqual(run.place, "host", where));
	});

	test("nothing leads to the host under --sbx-strict", () => {
		explore(ALL, { isStrict: true, option: "off" }, (run, where) =>
			assert.notEqual(run.place, "host", where),
		);
	});

	test("a report for an earlier generation changes nothing", () => {
		explore(ALL, {}, ({ state }, where) => {
			for (const report of [...REPORTS, fileChecked(true)]) {
				assert.deepEqual(reduce(state, report(state.generation - 1), 0), { state, effects: [] }, where);
			}
		});
	});

	test("a call ends once, and is sent only to a controller that has its selection", () => {
		const ended = new Set<number>();
		const selected = new WeakMap<Run, Extract<Effect, { type: "select" }>>();
		let sent = 0;
		const check = (run: Run, where: string): void => {
			for (const effect of run.effects) {
				if (effect.type === "select") selected.set(run, effect);
				if (effect.type !== "sendCall" && effect.type !== "refuseCall") continue;
				assert.ok(!ended.has(effect.id), where);
				ended.add(effect.id);
				if (effect.type === "refuseCall") continue;
				sent++;
				assert.equal(selected.get(run)?.generation, effect.generation, where);
				assert.notEqual(selected.get(run)?.selection.mode, "host", where);
				assert.notEqual(run.state.controllerStartedAt, undefined, where);
			}
		};
		for (const run of explore(ALL, {}, check))
			assert.deepEqual(run.next(CALL_WAIT_MS).state.waitingCalls, []);
		assert.ok(sent > 0 && ended.size > sent);
	});

	test("a session that has ended is not in host mode, and does nothing more", () => {
		for (const run of explore(ALL, {}, () => {})) {
			run.next({ type: "close" }).next(...ALL);
			assert.deepEqual([run.state.choice.host, run.effects], [false, []]);
		}
	});
});

test("only plain nonsense is refused as a name with no controller", () => {
	const names = ["dev", "a.b+c-d", "kind:/a path/with spaces", "kind:user@host:22", "x".repeat(4096)];
	const nonsense = [7, "", "-x", " dev", "two words", "a\nb", "kind:\x1b", "x".repeat(4097)];
	assert.deepEqual([...names, ...nonsense].filter(isPlausibleName), names);
});
