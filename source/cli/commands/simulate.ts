import {formatTokenRate, formatTokens} from '../../base/format.ts';
import {getSignalExitStatus} from '../../base/signals.ts';
import {sanitizeTerminalText} from '../../base/text.ts';
import {startSimulator} from '../../simulator/server.ts';
import {parseSimulatorSettings} from '../../simulator/settings.ts';
import {type Flags, parseKeyValueFlag, parseNumberFlag} from '../flags.ts';
import type {Host} from '../host.ts';

export default async function runSimulateCommand(_input: string[], flags: Flags, host: Host): Promise<number> {
	const settings = parseSimulatorSettings(parseKeyValueFlag(flags, 'set'));
	const {url, close} = await startSimulator(
		settings,
		parseNumberFlag(flags, 'port', {max: 65_535, isInteger: true}) ?? 8000,
		host.clock,
	);
	const stopSignal = new Promise<NodeJS.Signals>(host.onSignal);

	const {model, window, pool_tokens, prefill_tok_s, decode_tok_s, speed} = settings;
	host.stdout.write(`${url}\n`);
	host.stderr.write(
		`Simulating ${sanitizeTerminalText(model)}: ${formatTokens(window)} context, ${formatTokens(pool_tokens)} KV cache, ` +
			`prefill ${formatTokenRate(prefill_tok_s * speed)}, decode ${formatTokenRate(decode_tok_s * speed)}.\n` +
			`Try: turnscope run --url ${url}    Ctrl-C stops the server.\n`,
	);

	const signal = await stopSignal;
	await close();
	return getSignalExitStatus(signal);
}
