import type {StepWork} from '../scheduler/scheduler.ts';
import type {SimulatorSettings} from './settings.ts';

/** Duration of one scheduler step on the simulated GPU, in seconds. */
export function computeStepSeconds(settings: SimulatorSettings, work: StepWork): number {
	const {prefill_tok_s, decode_tok_s, batch_slowdown, speed} = settings;
	const getContextCost = (context: number, halvingTokens: number) =>
		halvingTokens === 0 ? 0 : context / halvingTokens;
	const prefillCost = work.prefillTokens + getContextCost(work.prefillContext, settings.prefill_halving_tokens);
	const decodeCost =
		1 + batch_slowdown * (work.streams - 1) + getContextCost(work.decodeContext, settings.decode_halving_tokens);
	return (prefillCost / prefill_tok_s + (work.streams === 0 ? 0 : decodeCost / decode_tok_s)) / speed;
}
