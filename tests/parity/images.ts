// Small images, and files that only look like them.
import { crc32, deflateSync } from "node:zlib";

function chunk(name: string, data: Buffer): Buffer {
	const bytes = Buffer.concat([Buffer.alloc(4), Buffer.from(name), data, Buffer.alloc(4)]);
	bytes.writeUInt32BE(data.length);
	bytes.writeUInt32BE(crc32(bytes.subarray(4, -4)), bytes.length - 4);
	return bytes;
}

/** Black, with eight bits of grey. */
export function png(width: number, height: number, { animated = false } = {}): Buffer {
	const header = Buffer.from([0, 0, 0, 0, 0, 0, 0, 0, 8, 0, 0, 0, 0]);
	header.writeUInt32BE(width);
	header.writeUInt32BE(height, 4);
	return Buffer.concat([
		Buffer.from("\x89PNG\r\n\x1a\n", "latin1"),
		chunk("IHDR", header),
		...(animated ? [chunk("acTL", Buffer.alloc(8))] : []),
		chunk("IDAT", deflateSync(Buffer.alloc((width + 1) * height))),
		chunk("IEND", Buffer.alloc(0)),
	]);
}

/** One black pixel. */
export function bmp(bitsPerPixel = 24): Buffer {
	const bytes = Buffer.alloc(58);
	bytes.write("BM");
	const fields = { 2: 58, 10: 54, 14: 40, 18: 1, 22: 1, 26: 1 | (bitsPerPixel << 16) };
	for (const [offset, value] of Object.entries(fields)) bytes.writeUInt32LE(value, Number(offset));
	return bytes;
}
