// The program that runs v86. Its stdin and stdout are the guest's /dev/hvc0, its stderr is the console,
// and descriptor 3 leads to the 9p server.
import { readFileSync } from "node:fs";
import { Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { installed } from "../../support/host.ts";

/** Of each buffer that the guest's driver offers. */
const PAGE_BYTES = 4096;
/** The 9p request that ends with a user's id. */
const ATTACH = 104;

const { V86 } = await import(installed("v86/build/libv86.mjs"));
const image = (...names: string[]) => ({
	buffer: new Uint8Array(Buffer.concat(names.map((name) => readFileSync(installed(name))))).buffer,
});

const emulator = new V86({
	wasm_path: installed("v86/build/v86.wasm"),
	bios: image("v86-host/usr/share/seabios/bios.bin"),
	vga_bios: image("v86-host/usr/share/seabios/vgabios-stdvga.bin"),
	bzimage: image("v86-guest/vmlinuz"),
	initrd: image("v86-guest/system.cpio", "v86-agent/agent.cpio"),
	cmdline: "console=ttyS0 quiet mitigations=off tsc=reliable cryptomgr.notests",
	memory_size: 512 * 1024 * 1024,
	filesystem: { handle9p: relayTo(new Socket({ fd: 3 })) },
	virtio_console: true,
	autostart: true,
});

let line = "";
emulator.add_listener("serial0-output-byte", (byte: number) => {
	line += String.fromCharCode(byte);
	if (!line.endsWith("\n")) return;
	process.stderr.write(line);
	if (line.includes("end Kernel panic")) process.exit(1);
	line = "";
});
emulator.add_listener("virtio-console0-output-bytes", (bytes: Uint8Array) => process.stdout.write(bytes));

for await (const bytes of process.stdin) {
	const offered = emulator.v86.cpu.devices.virtio_console.virtio.queues[0];
	for (let at = 0; at < bytes.length; at += PAGE_BYTES) {
		// v86 drops the input for which the guest has no buffer.
		while (!offered.has_request()) await sleep(1);
		emulator.bus.send("virtio-console0-input-bytes", bytes.subarray(at, at + PAGE_BYTES));
	}
}
process.exit(0);

/** One request at a time, so that each has a reply: v86 never frees the buffers of one that was flushed. */
function relayTo(server: Socket) {
	const queue: { request: Uint8Array; reply(bytes: Uint8Array): void }[] = [];
	let unread = Buffer.alloc(0);
	server.on("data", (bytes: Buffer) => {
		unread = Buffer.concat([unread, bytes]);
		if (unread.length < 4 || unread.length < unread.readUInt32LE()) return;
		const { reply } = queue.shift();
		if (queue.length > 0) server.write(queue[0].request);
		reply(new Uint8Array(unread));
		unread = Buffer.alloc(0);
	});
	server.on("end", () => {
		throw new Error("The 9p server ended.");
	});
	return (bytes: Uint8Array, reply) => {
		const request = Buffer.from(bytes);
		// diod serves only its own user, and the guest's root has to get in too.
		if (request[4] === ATTACH) request.writeUInt32LE(1000, request.length - 4);
		if (queue.push({ request, reply }) === 1) server.write(request);
	};
}
