import {availableParallelism} from 'node:os';
import {defineConfig} from 'vitest/config';
import {compiledSourcePlugin} from './test/helpers/compile-source.js';
import {getDirectoryVariables} from './test/helpers/environment.js';

// A child process that inherits the environment must not use the developer's configuration or baselines.
Object.assign(process.env, getDirectoryVariables());

const onCompiledSource = {
	globalSetup: 'test/helpers/compile-source.js',
	server: {deps: {external: [/\/\.test-build\//]}},
};

export default defineConfig({
	test: {
		// One worker more than cores, as the tests of processes and terminals mostly wait.
		maxWorkers: Math.min(8, availableParallelism() + 1),
		projects: [
			{
				plugins: [compiledSourcePlugin],
				test: {...onCompiledSource, name: 'team-seeds', include: ['benchmarks/team-seeds.mjs'], testTimeout: 0},
			},
			{
				plugins: [compiledSourcePlugin],
				test: {
					...onCompiledSource,
					name: 'unit',
					include: ['test/**/*.test.js'],
					exclude: ['test/engines/**'],
					// The files of a worker share their modules, so the source is loaded once. That rules out `vi.mock`.
					isolate: false,
					// With Node's own young generation, an eighth of the time goes to collecting garbage.
					execArgv: ['--min-semi-space-size=64', '--max-semi-space-size=64'],
					restoreMocks: true,
					unstubEnvs: true,
					// Only a hang should reach this. On a crowded machine, a second of computing can take a minute.
					testTimeout: 600_000,
				},
			},
			{
				plugins: [compiledSourcePlugin],
				test: {
					...onCompiledSource,
					name: 'faults',
					include: ['test/faults/sweep/shard-*.js'],
					isolate: false,
					execArgv: ['--min-semi-space-size=64', '--max-semi-space-size=64'],
					testTimeout: 120_000,
				},
			},
			{
				test: {
					name: 'engines',
					include: ['test/engines/*.test.js'],
					fileParallelism: false,
					testTimeout: 900_000,
					hookTimeout: 1_800_000,
					sequence: {groupOrder: 1},
				},
			},
		],
	},
});
