import type {Observation, RuleContext} from '../../schema/rule.ts';
import {buildConditionClaim} from './claims.ts';
import type {IntegrityResult} from './schema.ts';

export const detectIntegrityFailures = ({result}: RuleContext<IntegrityResult>): Observation[] =>
	result.integrity
		.filter(({status}) => status === 'fail' || status === 'warning')
		.map(row => {
			const {detail, fix} = buildConditionClaim(row, result);
			return {
				code: 'integrity_failed',
				severity: row.status === 'fail' ? 'error' : 'warning',
				message: detail,
				advice: fix ?? '',
				at: {step: row.step, name: null},
			};
		});
