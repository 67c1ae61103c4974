import {formatPlural} from '../../../base/format.ts';
import {formatEnvAssignment} from '../../../base/platform.ts';
import {sanitizeTerminalText} from '../../../base/text.ts';
import {wrapText} from '../../../render/terminal/lines.ts';
import {highlightSymbols, type StyleFunction, style} from '../../../render/terminal/style.ts';
import type {Snapshot} from '../../../results/snapshot.ts';
import type {Tap} from '../../../schema/tap.ts';

/** Shown by a live tap until the first request completes: the base URL to configure in the agent. */
export function renderWelcomeLines({result, live}: Snapshot, tap: Tap, width: number): string[] {
	const renderParagraph = (text: string, applyStyle: StyleFunction = String) =>
		wrapText(sanitizeTerminalText(text), width).map(applyStyle);
	const renderAddress = (text: string) => renderParagraph(text, line => style.bold(style.blue(line)));
	if (tap.url === '') return renderParagraph('Starting…', style.gray);
	const runningCount = live?.tap?.running.length ?? 0;
	const statusText =
		runningCount > 0 ? `${formatPlural(runningCount, 'request')} in flight…` : 'Waiting for the first request…';
	return [
		...renderParagraph("Give your client this address in place of the server's:"),
		'',
		...renderAddress(`${tap.url}/v1`),
		...renderParagraph('for Codex, OpenCode, pi, Qwen Code and other OpenAI clients', style.gray),
		'',
		...renderAddress(formatEnvAssignment('ANTHROPIC_BASE_URL', tap.url)),
		...renderParagraph('for Claude Code', style.gray),
		'',
		...renderParagraph(statusText, style.gray),
		...(live?.isAwaitingServer
			? renderParagraph(`⚠ The server ${result.server.url} does not respond yet.`, highlightSymbols)
			: []),
	];
}
