// What is particular to each kind. What they have in common is in conformance.test.ts.
import assert from "node:assert/strict";
import { chmodSync, existsSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { dirname, join } from "node:path";
import { describe, test } from "node:test";
import { startCluster } from "./kinds/cluster.ts";
import { assertDoctor } from "./kinds/doctor.ts";
import { startEngine } from "./kinds/engine.ts";
import { createGuest, serve } from "./kinds/guests.ts";
import { withoutPodman } from "./kinds/index.ts";
import { prepareListener } from "./kinds/listener.ts";
import { startSshd } from "./kinds/sshd.ts";
import { kubeconfig } from "./support/clients.ts";
import { until, World } from "./support/index.ts";
import { isRunning, placeOf } from "./support/whereabouts.ts";

const unshared = (name: string) => `${name} (files not shared)`;

describe("kinds", { concurrency: 2 }, () => {
	test("a name that could be an option or a shell line is refused before any client runs", async (t) => {
		const world = new World(t);
		const spy = `#!/bin/sh\n: >${world.path("ran")}\n`;
		world.folder("bin", { docker: spy, podman: spy, ssh: spy, kubectl: spy });
		for (const name of [
			"docker:-l",
			"podman:a b",
			"ssh:-V",
			"ssh:a;b",
			"ssh:'@a",
			"k8s:-A",
			"k8s:a/--b",
			"unix:",
		]) {
			await assertDoctor(world, name, 1, /names no sandbox/);
		}
		assert.equal(existsSync(world.path("ran")), false);
	});

	test("a client that is not installed is named", async (t) => {
		const world = new World(t);
		const clients = { "docker:a": "docker", "podman:a": "podman", "ssh:a": "ssh", "k8s:a": "kubectl" };
		for (const [name, client] of Object.entries(clients)) {
			await assertDoctor(world, name, 1, new RegExp(`${client} was not found on PATH`), { PATH: world.tmp });
		}
	});

	for (const client of ["docker", "podman"] as const) {
		const skip = client === "podman" && withoutPodman();

		test(`${client}: the menu has the running containers that mount the folder`, { skip }, async (t) => {
			const world = new World(t);
			const engine = await startEngine(world, client);
			const docs = world.folder("docs");
			const mounts = [
				{ host: dirname(world.workspace), guest: "/workspaces" },
				{ host: docs, guest: "/docs", readOnly: true },
			];
			const labels = { "devcontainer.metadata": '[{"remoteUser":"vscode"}]' };
			engine.add({ name: "vsc-dev", guest: createGuest(world, { mounts }), labels });
			engine.add({ name: "stopped", binds: [world.workspace], status: "exited" });
			engine.add({ name: "database", binds: [docs] });
			engine.add({ name: "leaving", binds: [world.workspace], leaving: true });
			const pi = await world.startPi();
			await pi.untilNotice(/No sbx sandbox mounts/);
			assert.deepEqual(engine.requests, []);

			pi.command("/sbx");
			const menu = await pi.nextDialog();
			const offered = menu.options.filter((option) => option.includes(":"));
			assert.deepEqual(offered, [`${client}:vsc-dev (running)`]);
			menu.answer(offered[0]);
			await pi.ready(`${client}:vsc-dev`);
			await pi.call("write", { path: world.path("a.txt"), content: "by the host's path" });
			assert.equal((await pi.shell("cat /workspaces/workspace/a.txt")).output, "by the host's path");
			assert.ok(pi.seenByModel.systemPrompt.includes(`"/docs" ("${docs}" on the host, read-only)`));

			const asked = engine.execs.map(({ Cmd, User, Tty, Privileged, AttachStdin, Env, DetachKeys }) => [
				{ Cmd, User, Tty, Privileged, AttachStdin },
				[...(Env ?? []), ...(DetachKeys ?? "")],
			]);
			const expected = {
				Cmd: ["sh", "-s"],
				User: "vscode",
				Tty: false,
				Privileged: false,
				AttachStdin: true,
			};
			assert.deepEqual(asked, [[expected, []]]);
			const changes = engine.requests.filter((request) => !/^(GET|HEAD) |\/exec/.test(request));
			assert.deepEqual([changes, pi.warnings], [[], []]);
		});

		test(`${client}: the doctor explains a container, or its absence`, { skip }, async (t) => {
			const world = new World(t);
			await assertDoctor(world, `${client}:dev`, 1, /Start the container engine/);
			const engine = await startEngine(world, client);
			const guest = createGuest(world, { files: { "/app/": "" } });
			engine.add({ name: "plain", guest, workingDir: "/app" }, "db".padEnd(64, "0"));
			for (const name of ["plain", "db0000000000"]) {
				await assertDoctor(world, `${client}:${name}`, 0, /not shared with the host; tools work in \/app/);
			}
			// The engine itself would take `db` for the start of that id.
			for (const name of ["missing", "db"]) {
				await assertDoctor(
					world,
					`${client}:${name}`,
					1,
					new RegExp(`not found.*${client} run .* --name ${name}`, "s"),
				);
			}
		});
	}

	test("a container that mounts an engine's socket or Pi's keys gets a warning for each", async (t) => {
		const world = new World(t);
		const engine = await startEngine(world, "docker");
		const guest = createGuest(world, { mounts: [world.workspace] });
		engine.add({ name: "dev", guest, binds: [world.home, join(world.tmp, "docker.sock")] });
		const pi = await world.startPi({ env: { PI_SBX_SANDBOX: "docker:dev" } });
		await pi.untilNotice(/docker:dev mounts \S+home, which exposes Pi's credentials/, "warning");
		await pi.untilNotice(
			/docker:dev mounts \S+docker.sock, which exposes a container engine's socket/,
			"warning",
		);
		await assertDoctor(world, "docker:dev", 0, /credentials.*engine socket/s);
	});

	test("ssh forwards nothing, whatever the user's configuration asks for", async (t) => {
		const world = new World(t);
		const [agent, forwarded] = [join(world.tmp, "agent"), join(world.tmp, "forwarded")];
		await serve(
			world,
			createServer((socket) => socket.end()),
			agent,
		);
		const config = [
			"ForwardAgent yes",
			`LocalForward ${forwarded} /tmp/unused`,
			`RemoteForward /tmp/back ${agent}`,
			"SendEnv MY_*",
			"RequestTTY force",
			"RemoteCommand exit",
			"PermitLocalCommand yes",
			`LocalCommand touch ${world.path("ran")}`,
			"ControlMaster auto",
			`ControlPath ${world.tmp}/master`,
			"ControlPersist yes",
		].join("\n");
		const { guest } = await startSshd(world, { config });
		const env = { SSH_AUTH_SOCK: agent, MY_SECRET: "secret" };
		const pi = await (await world.startPi({ args: ["--sbx", "ssh:far"], env })).ready(unshared("ssh:far"));
		assert.equal((await pi.shell("printenv SSH_AUTH_SOCK MY_SECRET SSH_TTY; pwd")).output, "/home/agent\n");
		const traces = [forwarded, guest.hostPath("/tmp/back"), world.path("ran"), `${world.tmp}/master`];
		assert.deepEqual(traces.filter(existsSync), []);

		pi.command("/sbx");
		assert.ok((await pi.nextDialog()).options.includes("ssh:far (connected) ✓ current"));

		// The control: ssh by itself does pass those on.
		const plain = [
			"-oRemoteCommand=none",
			"-oControlPath=none",
			"-T",
			"far",
			"printenv SSH_AUTH_SOCK MY_SECRET",
		];
		assert.match((await world.run("ssh", plain, { env })).stdout, /^\/.*\nsecret\n$/);
		assert.deepEqual(traces.slice(1, 3).filter(existsSync), traces.slice(1, 3));
	});

	test("ssh works with a login shell that is not POSIX, and that talks", async (t) => {
		const world = new World(t);
		const files = { "/home/agent/.tcshrc": 'echo -n "Hello from $shell"\n', "/home/agent/a!b 'c/": "" };
		await startSshd(world, { shell: "tcsh", files });
		assert.match((await world.run("ssh", ["far", "true"])).stdout, /^Hello from \S*tcsh$/);
		await assertDoctor(world, "ssh:far:~/a!b 'c", 0, /tools work in \/home\/agent\/a!b 'c\n/);
	});

	test("ssh never prompts, and a refused login is not tried again", async (t) => {
		const world = new World(t);
		const { guest, cut, logins, knownHosts } = await startSshd(world);
		const askpass = join(
			world.folder("bin", { askpass: `#!/bin/sh\n: >${world.path("asked")}\necho yes\n` }),
			"askpass",
		);
		const env = { SSH_ASKPASS: askpass, SSH_ASKPASS_REQUIRE: "force" };
		const pi = await (await world.startPi({ args: ["--sbx", "ssh:far"], env })).ready(unshared("ssh:far"));
		guest.write({ "/etc/ssh/authorized_keys": "" });
		cut();
		await pi.untilNotice(/Permission denied.*ssh-add/s, "warning");
		assert.equal(logins.count, 2);
		writeFileSync(knownHosts, "");
		await assertDoctor(world, "ssh:far", 1, /Host key verification failed.*Connect once/s, env);
		assert.equal(existsSync(world.path("asked")), false);
	});

	test("ssh goes through a master connection that the user has opened", async (t) => {
		const world = new World(t);
		const { guest, logins } = await startSshd(world, { config: `ControlPath ${world.tmp}/master` });
		world.run("ssh", ["-MN", "far"]);
		await until(() => existsSync(`${world.tmp}/master`));
		guest.write({ "/etc/ssh/authorized_keys": "" });
		await assertDoctor(world, "ssh:far", 0, /round trip/);
		assert.equal(logins.count, 1);
	});

	test("k8s reads each form of a name", async (t) => {
		const world = new World(t);
		const guest = createGuest(world);
		const containers = { first: guest, second: guest };
		const { execs } = await startCluster(world, [
			{ name: "web", containers },
			{ name: "team", containers },
			{ namespace: "team", name: "api", containers },
			{ namespace: "team", name: "second", containers },
		]);
		for (const name of ["web", "web/second", "team/api"])
			await assertDoctor(world, `k8s:${name}`, 0, /round trip/);
		assert.deepEqual(
			execs.map(({ pod, query }) => `${pod.name} ${query}`),
			["web first", "web second", "api first"].map(
				(place) =>
					`${place.replace(" ", " command=sh&command=-s&container=")}&stderr=true&stdin=true&stdout=true`,
			),
		);
		await assertDoctor(world, "k8s:team/second", 1, /is both a pod in a namespace and a container in a pod/);
		await assertDoctor(world, "k8s:theirs/web/first", 1, /Forbidden.*Your role needs/s);
		await assertDoctor(world, "k8s:missing", 1, /was not found/);
		await assertDoctor(world, "k8s:web/third", 1, /names no container of its pod.*\| first, second/s);
	});

	test("k8s reconnects to the same cluster after the user has changed context, until they choose anew", async (t) => {
		const world = new World(t);
		const cluster = (name: string) =>
			startCluster(world, [{ name: "web", containers: { app: createGuest(world, { name }) } }]);
		const [production, test] = [await cluster("production"), await cluster("test")];
		const pi = await (await world.startPi({ args: ["--sbx", "k8s:web"] })).ready(unshared("k8s:web"));
		writeFileSync(world.env.KUBECONFIG, kubeconfig({ production: production.url, test: test.url }));
		test.cut();
		await pi.untilFooter("sbx: reconnecting: k8s:web");
		assert.equal(await placeOf(await pi.ready(unshared("k8s:web"))), "test");
		await pi.command("/sbx k8s:web");
		assert.equal(await placeOf(await pi.ready(unshared("k8s:web"))), "production");
	});

	test("a socket is waited for, and its clients each have their own commands", async (t) => {
		const world = new World(t);
		const { guest, socket, listen } = prepareListener(world);
		const names = [`unix:${socket}`, "unix:../../sockets/worker.sock"];
		const [one, two] = await Promise.all(names.map((name) => world.startPi({ args: ["--sbx", name] })));
		await one.untilNotice(/was not found.*pi-sbx-worker listen/);
		await listen();
		await Promise.all([one, two].map((pi, index) => pi.ready(unshared(names[index]))));
		one.start("bash", { command: "sleep 601" });
		const call = two.start("bash", { command: "echo started; until [ -e go ]; do sleep .05; done" });
		await Promise.all([until(() => isRunning(guest, "sleep 601")), call.untilOutput(/started/)]);
		await one.kill("SIGKILL");
		await until(() => !isRunning(guest, "sleep 601"));
		guest.write({ "/var/tmp/project/go": "" });
		assert.equal((await call.result).isError, false);

		// A listener that is killed leaves its socket behind.
		await guest.stop();
		await two.untilFooter(`sbx: reconnecting: ${names[1]}`);
		await listen();
		assert.equal(await placeOf(await two.ready(unshared(names[1]))), "box");
	});

	test("a socket must be one, be private, and be named by its own path", async (t) => {
		const world = new World(t, { files: { "a.txt": "" } });
		const { socket, listen } = prepareListener(world);
		const complaints = await listen();
		symlinkSync(socket, world.path("link"));
		await assertDoctor(world, "unix:link", 1, /is a symlink/);
		await assertDoctor(world, "unix:a.txt", 1, /is not a socket/);
		await assertDoctor(world, "unix:~/../sockets/worker.sock", 0, /round trip/);
		chmodSync(socket, 0o666);
		await assertDoctor(world, `unix:${socket}`, 1, /open to every user/);
		assert.deepEqual(complaints, []);
	});
});
