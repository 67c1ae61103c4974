import {formatCount} from '../../base/format.ts';
import type {ServerChange, WatchedServer} from '../../schema/watch.ts';

type ServerPair = Pick<ServerChange, 'from' | 'to'>;

/** Properties that identify a server. Sizes are shown unrounded, because rounding could hide a difference. */
const serverProperties: [name: string, of: (server: WatchedServer) => string | number | null][] = [
	['model', server => server.model],
	['engine', server => server.engine_name],
	['version', server => server.version],
	['weights', server => server.model_detail],
	['context length', server => server.window],
	['KV cache', server => server.pool_tokens],
	['slots', server => server.slots],
];

const formatPropertyValue = (value: string | number) => (typeof value === 'number' ? formatCount(value) : value);

/** Lists the properties that both servers report with different values. */
export const listServerDifferences = ({from, to}: ServerPair): string[] =>
	serverProperties.flatMap(([name, getValue]) => {
		const before = getValue(from);
		const after = getValue(to);
		return before === null || after === null || before === after
			? []
			: `${name} ${formatPropertyValue(before)} → ${formatPropertyValue(after)}`;
	});

export const describeServerChange = (change: ServerPair): string => listServerDifferences(change).join(', ');
