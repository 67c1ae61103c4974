import type {OutputContent} from '../../base/files/write.ts';
import type {Result} from '../../results/schema.ts';
import {readResult} from '../../results/store/read.ts';
import {exitStatus} from '../exit-status.ts';
import {assertOutputIsNotInput, resolveFormat, writeExport} from '../export-output.ts';
import type {Flags} from '../flags.ts';
import type {Host} from '../host.ts';
import {addReconstructedCommand} from '../rebuilt-command.ts';

const formats = ['csv', 'md', 'html', 'vllm', 'junit'] as const;

const exporterLoaders: Record<(typeof formats)[number], () => Promise<{default: (result: Result) => OutputContent}>> = {
	csv: () => import('../../report/exports/csv.ts'),
	md: () => import('../../report/exports/markdown.ts'),
	html: () => import('../../report/exports/html.ts'),
	vllm: () => import('../../report/exports/vllm.ts'),
	junit: () => import('../../check/junit.ts'),
};

export default async function runExportCommand([path = '']: string[], flags: Flags, host: Host): Promise<number> {
	const format = resolveFormat(flags, formats);
	assertOutputIsNotInput([path], flags);
	const result = await addReconstructedCommand(await readResult(path));
	await writeExport((await exporterLoaders[format]()).default(result), flags, host);
	return exitStatus.done;
}
