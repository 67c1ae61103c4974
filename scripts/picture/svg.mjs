import {cellSize} from './elements.mjs';

const margin = 14;
/** Fraction of the animation's duration for which the last frame is displayed. */
const lastFrameRatio = 0.25;

function groupItems(items, getKey) {
	const groups = new Map();
	for (const item of items) {
		if (!groups.has(getKey(item))) groups.set(getKey(item), []);
		groups.get(getKey(item)).push(item);
	}
	return [...groups.values()];
}

/**
 * Returns each element once per consecutive range of frames, with its `first` and `last` frame, so only changes add to
 * the file size.
 */
function computeElementLifetimes(frames) {
	const lifetimes = [];
	const latestByKey = new Map();
	for (const [frame, elements] of frames.entries()) {
		for (const element of elements) {
			const key = JSON.stringify(element);
			if (latestByKey.get(key)?.last !== frame - 1) {
				latestByKey.set(key, {...element, first: frame});
				lifetimes.push(latestByKey.get(key));
			}
			latestByKey.get(key).last = frame;
		}
	}
	return lifetimes;
}

/** Multiple frames play in a loop of `seconds`. A viewer without animation support shows the last frame. */
export function renderSvg(frames, {columns, rows, theme, seconds}) {
	const [width, height] = [columns * cellSize.width + 2 * margin, rows * cellSize.height + 2 * margin];
	const lastFrame = frames.length - 1;
	const formatKeyframeOffset = frame => `${Number(((100 * (1 - lastFrameRatio) * frame) / lastFrame).toFixed(2))}%`;
	const shapes = new Map();
	const renderElement = ({text, shape, x, y}) => {
		if (text) return text;
		if (!shapes.has(shape)) shapes.set(shape, `s${shapes.size.toString(36)}`);
		return `<use href="#${shapes.get(shape)}" x="${x}" y="${y}"/>`;
	};
	// Text in the background colour is drawn over a block, so it is rendered last.
	const renderLayer = elements =>
		groupItems(elements, element => element.colour)
			.sort(([a], [b]) => (a.colour === theme.back) - (b.colour === theme.back))
			.map(
				sameColorElements =>
					`<g color="${sameColorElements[0].colour}" fill="${sameColorElements[0].colour}">${sameColorElements.map(renderElement).join('')}</g>`,
			)
			.join('');

	const rules = ['.b{font-weight:bold}'];
	const layers = groupItems(computeElementLifetimes(frames), ({first, last}) => `${first} ${last}`).map(
		(elements, layerIndex) => {
			const [{first, last}] = elements;
			if (first === 0 && last === lastFrame) return renderLayer(elements);
			const keyframes = [
				first > 0 ? '0%{visibility:hidden}' : '',
				`${formatKeyframeOffset(first)}{visibility:visible}`,
				last < lastFrame ? `${formatKeyframeOffset(last + 1)}{visibility:hidden}` : '',
			];
			rules.push(`@keyframes k${layerIndex}{${keyframes.join('')}}`);
			const hidden = last < lastFrame ? ' visibility="hidden"' : '';
			return `<g class="m" style="animation-name:k${layerIndex}"${hidden}>${renderLayer(elements)}</g>`;
		},
	);
	if (lastFrame > 0) {
		rules.push(`@media (prefers-reduced-motion:no-preference){.m{animation:${seconds}s step-end infinite}}`);
	}
	return [
		`<svg xmlns="http://www.w3.org/2000/svg" viewBox="${-margin} ${-margin} ${width} ${height}" width="${width}" height="${height}" font-family="'DejaVu Sans Mono',Menlo,'Liberation Mono',monospace" font-size="15">`,
		`<style>${rules.join('')}</style>`,
		`<defs>${[...shapes].map(([shape, id]) => `<g id="${id}">${shape}</g>`).join('')}</defs>`,
		`<rect x="${-margin}" y="${-margin}" width="${width}" height="${height}" rx="10" fill="${theme.back}"/>`,
		...layers,
		'</svg>\n',
	].join('\n');
}
