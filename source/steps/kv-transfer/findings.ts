import {formatCount, formatPlural} from '../../base/format.ts';
import type {FindingRule} from '../../schema/rule.ts';
import type {KvTransferResult} from './schema.ts';

const detectFailedTransfer: FindingRule<KvTransferResult> = ({result, advice}) => {
	const rows = result.kv_transfers.flatMap(section => section.raw);
	const failures = rows.filter(row => row.ok === false);
	if (!failures[0]) return null;
	return {
		code: 'transfer_failed',
		severity: 'error',
		message: `${formatCount(failures.length)} of ${formatPlural(rows.length, 'KV transfer')} did not arrive: ${failures[0].proof}.`,
		advice: advice.connectKv,
	};
};

const detectUnverifiedTransfer: FindingRule<KvTransferResult> = ({result, advice}) => {
	const unverifiedRows = result.kv_transfers.flatMap(section => section.raw).filter(row => row.ok === null);
	if (unverifiedRows.length === 0) return null;
	return {
		code: 'transfer_unproven',
		severity: 'info',
		message: `For ${formatPlural(unverifiedRows.length, 'KV transfer')} the second instance cannot say whether it received the blocks or computed them. The times are kept.`,
		advice: advice.proveKv,
	};
};

export const kvTransferRules = [detectFailedTransfer, detectUnverifiedTransfer];
