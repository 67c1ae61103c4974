// Information limits: harm that leaves no evidence in anything a command can observe. An entry needs an argument that
// no monitor could detect the harm. That the product does not detect it is never a reason.
import {getHarm} from './harm.js';

const isComparable = (entry, other) =>
	other.outcome === 'completed' &&
	entry.concurrency > 1 === other.concurrency > 1 &&
	Math.abs(Math.log2(entry.sentTokens / other.sentTokens)) <= 1;

function hasSpeedReference(entry, {requests}, {command, time, hasBaseline, hasRequirement}) {
	if (hasBaseline) return true;
	const streams = requests.filter(({receivedTokens}) => receivedTokens > 1);
	if (hasRequirement && streams.filter(({effect}) => effect === 'slowed').length > streams.length / 2) return true;
	// Aggregate metrics cannot pair requests, so their only reference is another period.
	if (command === 'watch' && time === 'always') return false;
	return requests.some(other => !other.effect && isComparable(entry, other));
}

/** Each limit's predicate takes a harmed request's log entry, the log's facts and the combination. */
const informationLimits = {
	/** Without a baseline, a requirement or a faster request of similar size and concurrency, slow hardware looks the same. */
	no_speed_reference: (entry, facts, combination) =>
		getHarm(entry) === 'slowed' && !hasSpeedReference(entry, facts, combination),
	/** /metrics has neither the content of requests and responses nor the sizes that clients intended. */
	not_in_metrics: (entry, _facts, {command}) =>
		command === 'watch' &&
		[
			'part_dropped',
			'call_corrupted',
			'text_corrupted',
			'model_substituted',
			'usage_misreported',
			'prompt_truncated',
			'output_truncated',
		].includes(getHarm(entry)),
	/** A name that every response of an API states may be an alias of the requested model. */
	constant_model_name: (entry, {requests}, {hasBaseline}) =>
		getHarm(entry) === 'model_substituted' &&
		!hasBaseline &&
		!requests.some(other => other.api === entry.api && other.outcome === 'completed' && !other.effect),
	/** `compare` and `history` read only result files. */
	no_result_file: entry => entry.isUnsaved,
};

/** Returns the name of the limit that hides the harm to `entry`, or undefined if it is detectable. */
export const findInformationLimit = (entry, facts, combination) =>
	Object.keys(informationLimits).find(name => informationLimits[name](entry, facts, combination));
