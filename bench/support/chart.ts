import { figure } from "./report.ts";

/** One kind of sandbox, with the milliseconds of each row. */
export interface Series {
	name: string;
	times: { theirs: number; ours: number }[];
}

const TITLE = "Time of a sandboxed call, as a share of plain Pi's (median; shorter is better)";
const COLOURS = ["#8c959f", "#1a7f37", "#1f6feb"];
const [LABELS, BARS, MARGIN, TOP, BAR, GAP] = [190, 540, 50, 72, 11, 9];

/** An SVG with a bar for each row and series. It has its own background, to suit any theme. */
export function chart(rows: string[], all: Series[]): string {
	const rowHeight = BAR * all.length + GAP;
	const [width, height] = [LABELS + BARS + MARGIN, TOP + rowHeight * rows.length + 8];
	const ratios = all.map(({ times }) => times.map(({ ours, theirs }) => ours / theirs));
	const unit = Math.round(BARS / Math.max(1, ...ratios.flat()));
	const rect = (x: number, y: number, length: number, series: number): string =>
		`<rect x="${x}" y="${y}" width="${length}" height="${BAR - 1}" fill="${COLOURS[series]}"/>`;
	const legend = all.map(({ name }, series) => {
		const x = 16 + 120 * series;
		return `${rect(x, TOP - 24, BAR, series)}<text x="${x + BAR + 5}" y="${TOP - 14}">${name}</text>`;
	});
	const groups = rows.map((name, row) => {
		const top = TOP + rowHeight * row;
		const bars = ratios.map((ratio, series) => {
			const [y, length] = [top + BAR * series, Math.round(unit * ratio[row])];
			const note = `<text x="${LABELS + length + 5}" y="${y + 9}" font-size="11">${figure(ratio[row])}</text>`;
			return rect(LABELS, y, length, series) + note;
		});
		return `<text x="${LABELS - 10}" y="${top + rowHeight / 2}" text-anchor="end">${name}</text>${bars.join("")}`;
	});
	return [
		`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" width="${width}" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">`,
		`<title>${TITLE}</title>`,
		`<rect width="${width}" height="${height}" rx="6" fill="#fff"/>`,
		`<text x="16" y="28" font-size="16" font-weight="bold">${TITLE}</text>`,
		`<path d="M${LABELS + unit} ${TOP - 8}V${height - 12}" stroke="#59636e"/>`,
		`<text x="${LABELS + unit}" y="${TOP - 14}" text-anchor="middle" fill="#59636e">Plain Pi</text>`,
		...legend,
		...groups,
		"</svg>\n",
	].join("\n");
}
