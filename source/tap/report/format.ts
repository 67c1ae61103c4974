import {findAgentName} from '../../agents/names.ts';
import {formatLongDuration, formatTokens, unknownPlaceholder} from '../../base/format.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import type {CacheMiss} from '../../schema/miss.ts';

export const formatAgentName = (agent: string | null): string =>
	agent === null ? 'other' : (findAgentName(agent) ?? sanitizeTerminalText(agent));

type CacheMissCost = Pick<CacheMiss, 'lost_s' | 'lost_tokens' | 'estimated'>;

const markApproximate = (text: string, isEstimate: boolean) =>
	isEstimate && text !== unknownPlaceholder ? `≈${text}` : text;

export const formatTimeLost = ({lost_s, estimated}: CacheMissCost): string =>
	markApproximate(formatLongDuration(lost_s), estimated);

export const formatTokensLost = ({lost_tokens, estimated}: CacheMissCost): string =>
	markApproximate(formatTokens(lost_tokens), estimated);

/** Formats the lost time if known, otherwise the lost tokens. */
export const formatMissCost = (cost: CacheMissCost): string =>
	cost.lost_s === null ? `${formatTokensLost(cost)} tokens` : formatTimeLost(cost);
