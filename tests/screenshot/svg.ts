// Draws a terminal's screen as an SVG.
import Anser from "anser";

const [CELL_WIDTH, CELL_HEIGHT, MARGIN] = [8.4, 18, 14];
const [BACKGROUND, FOREGROUND] = ["#18181e", "#d4d4d4"];

/** `screen` is text with colour escapes, as `tmux capture-pane -e` prints it. Each character is one cell wide. */
export function toSvg(screen: string, columns: number): string {
	const [backgrounds, texts] = [[], []];
	let [row, column] = [0, 0];
	for (const { content, fg, bg, decorations } of Anser.ansiToJson(screen, { remove_empty: true })) {
		for (const [index, text] of content.split("\n").entries()) {
			if (index > 0) [row, column] = [row + 1, 0];
			const cells = [...text].length;
			const [x, width] = [MARGIN + column * CELL_WIDTH, cells * CELL_WIDTH].map((each) => each.toFixed(1));
			const y = MARGIN + row * CELL_HEIGHT;
			column += cells;
			if (bg && cells > 0) {
				backgrounds.push(
					`<rect x="${x}" y="${y}" width="${width}" height="${CELL_HEIGHT}" fill="rgb(${bg})"/>`,
				);
			}
			if (text.trim() === "") continue;
			const style = `${fg ? ` fill="rgb(${fg})"` : ""}${decorations.includes("bold") ? ' font-weight="bold"' : ""}`;
			texts.push(
				`<text x="${x}" y="${y + 13}" textLength="${width}"${style}>${Anser.escapeForHtml(text)}</text>`,
			);
		}
	}
	const [width, height] = [
		Math.ceil(columns * CELL_WIDTH) + 2 * MARGIN,
		(row + 1) * CELL_HEIGHT + 2 * MARGIN,
	];
	return [
		`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" width="${width}" xml:space="preserve" shape-rendering="crispEdges" font-family="ui-monospace, Menlo, 'DejaVu Sans Mono', monospace" font-size="14" fill="${FOREGROUND}">`,
		"<title>Pi with its tools in the built-in sandbox</title>",
		`<rect width="${width}" height="${height}" fill="${BACKGROUND}"/>`,
		...backgrounds,
		...texts,
		"</svg>\n",
	].join("\n");
}
