import {applyDefaultsAndValidate, parseObjectArray, type UnvalidatedObject} from '../../schema/validate.ts';
import {summarizeRounds} from './rounds.ts';
import {type MatrixRound, matrixRoundSchema} from './schema.ts';

/** A history round encodes its shape only in its name: input, output, concurrency and round, as in `…128-64-c4-r2`. */
const historyNamePattern = /(\d+)-(\d+)-c(\d+)-r(\d+)$/;

function readHistory(rawRounds: unknown): {cases: UnvalidatedObject[]; rounds: MatrixRound[]} {
	const parsedRounds = parseObjectArray(rawRounds, 'history_round_data').flatMap((rawRound, index) => {
		const [, input, output, concurrency, repeat] = historyNamePattern.exec(String(rawRound.case))?.map(Number) ?? [];
		if (repeat === undefined) return [];
		const round = applyDefaultsAndValidate(
			matrixRoundSchema,
			{repeat, max_concurrency: concurrency, ...rawRound, case: `history-c${concurrency}`},
			`history_round_data[${index}]`,
		);
		return [{round, shape: {case: round.case, input_tokens: input, output_tokens: output, concurrency}}];
	});
	const cases = [...Map.groupBy(parsedRounds, ({round}) => round.case).values()].map(group => ({
		...group[0]?.shape,
		num_prompts: group[0]?.round.num_prompts,
		...summarizeRounds(group.map(({round}) => round)),
	}));
	return {cases, rounds: parsedRounds.map(({round}) => round)};
}

/** Recovers the requested depths by rounding, since a row may record only the actual needle positions. */
const getRequestedDepths = ({needle_fractions: actualFractions}: UnvalidatedObject) =>
	Array.isArray(actualFractions) ? actualFractions.map(fraction => Math.round(fraction * 100) / 100) : [];

/** Converts a file with top-level `core`, `core_round_data` and `long_context`. */
export function convertMatrixFile({long_context, ...file}: UnvalidatedObject): UnvalidatedObject {
	const history = readHistory(file.history_round_data);
	const rounds = parseObjectArray(file.core_round_data, 'core_round_data');
	const roundsByCase = Map.groupBy(rounds, round => round.case);
	const core = parseObjectArray(file.core, 'core').map(matrixCase => ({
		failed: (roundsByCase.get(matrixCase.case) ?? []).reduce((total, round) => total + Number(round.failed ?? 0), 0),
		...matrixCase,
	}));
	const matrix = {step: 0, ...file, core: [...core, ...history.cases], core_round_data: [...rounds, ...history.rounds]};
	const matrices = matrix.core.length > 0 ? [matrix] : [];
	const needles = parseObjectArray(long_context, 'long_context').map(needle => ({
		step: matrices.length,
		depths: getRequestedDepths(needle),
		...needle,
	}));
	return {
		scenario: {
			name: 'matrix',
			steps: [...matrices.map(() => ({kind: 'matrix'})), ...(needles.length > 0 ? [{kind: 'needle'}] : [])],
		},
		server: {
			model: file.model,
			model_detail: file.model_revision,
			engine: file.engine,
			engine_name: file.engine === 'vllm' ? 'vLLM' : file.engine,
		},
		hardware: {gpu: file.gpu},
		matrices,
		long_context: needles,
	};
}
