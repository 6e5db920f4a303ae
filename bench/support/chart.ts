import { figure } from "./report.ts";

export interface Bar {
	name: string;
	theirs: number;
	ours: number;
}

const TITLE = "Time of a sandboxed call, as a share of Pi's own (median; shorter is better)";
const [LABELS, BARS, NOTES, TOP, ROW] = [280, 340, 200, 64, 26];

/** An SVG of pi-sbx's time as a share of Pi's own. It has its own background, to suit any theme. */
export function chart(bars: Bar[]): string {
	const [width, height] = [LABELS + BARS + NOTES, TOP + ROW * bars.length + 12];
	const unit = Math.round(BARS / Math.max(1, ...bars.map(({ ours, theirs }) => ours / theirs)));
	const rows = bars.map(({ name, ours, theirs }, index) => {
		const y = TOP + ROW * index;
		const bar = (length: number, fill: string): string =>
			`<rect x="${LABELS}" y="${y}" width="${Math.round(length)}" height="18" rx="2" fill="${fill}"/>`;
		return [
			`<text x="${LABELS - 10}" y="${y + 14}" text-anchor="end">${name}</text>`,
			bar(unit, "#e2e5e9"),
			bar((unit * ours) / theirs, ours <= theirs ? "#1f6feb" : "#bf5700"),
			`<text x="${LABELS + BARS + 10}" y="${y + 14}" font-weight="bold">${figure(ours / theirs)}×</text>`,
			`<text x="${LABELS + BARS + 60}" y="${y + 14}" fill="#59636e">${figure(theirs)} → ${figure(ours)} ms</text>`,
		].join("");
	});
	return [
		`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" width="${width}" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">`,
		`<title>${TITLE}</title>`,
		`<rect width="${width}" height="${height}" rx="6" fill="#fff"/>`,
		`<text x="16" y="28" font-size="16" font-weight="bold">${TITLE}</text>`,
		`<text x="${LABELS + BARS + 60}" y="${TOP - 11}" fill="#59636e">Pi → pi-sbx</text>`,
		...rows,
		`<path d="M${LABELS + unit} ${TOP - 6}V${height - 14}" stroke="#59636e"/>`,
		`<text x="${LABELS + unit}" y="${TOP - 11}" text-anchor="end" fill="#59636e">Pi, unsandboxed</text>`,
		"</svg>\n",
	].join("\n");
}
