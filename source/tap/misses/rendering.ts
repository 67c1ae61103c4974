import type {Clock} from '../../base/clock.ts';
import {findPromptDivergence, type RenderPromptFunction} from '../../server/render.ts';
import type {RenderedDivergence} from './template.ts';
import {reparseTurn} from './turn.ts';
import type {TurnPair} from './turn-pair.ts';

/** Token bucket for rendering, which costs server CPU: up to `burst` misses at once, then one per `interval_s`. */
export const renderLimits = {burst: 8, interval_s: 5, maxConcurrent: 2};

/**
 * The returned function renders both requests of a miss. It resolves to null if the engine cannot render or the rate
 * limit is reached.
 */
export function createRateLimitedRenderer(render: RenderPromptFunction, clock: Pick<Clock, 'now'>) {
	let bucketTokens = renderLimits.burst;
	let lastRefill_s = clock.now();
	let activeRenderCount = 0;

	function canRender(): boolean {
		bucketTokens = Math.min(renderLimits.burst, bucketTokens + (clock.now() - lastRefill_s) / renderLimits.interval_s);
		lastRefill_s = clock.now();
		return bucketTokens >= 1 && activeRenderCount < renderLimits.maxConcurrent;
	}

	function renderTurn(turn: TurnPair['later'], text = reparseTurn(turn)) {
		return text && render({api: turn.protocol.id, body: text.body, promptTokens: turn.promptTokens});
	}

	return async (pair: TurnPair): Promise<RenderedDivergence | null> => {
		if (!pair.earlier.body || !canRender()) return null;
		bucketTokens--;
		activeRenderCount++;
		try {
			const earlier = await renderTurn(pair.earlier, pair.earlierText);
			const later = earlier && (await renderTurn(pair.later));
			if (!earlier || !later) return null;
			return {...findPromptDivergence(earlier, later), earlierText: earlier.text, laterText: later.text};
		} finally {
			activeRenderCount--;
		}
	};
}
