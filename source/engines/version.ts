/**
 * Whether `version` is a `MAJOR.MINOR.PATCH` release older than `release`. A prerelease counts as its release. An unknown
 * version, and the `0.0.0` of a source build, count as current.
 */
export function isOlderRelease(version: string | null | undefined, release: string): boolean {
	const numericPart = /^v?(\d+\.\d+\.\d+)/.exec(version ?? '')?.[1];
	if (!numericPart || numericPart === '0.0.0') return false;
	return numericPart.localeCompare(release, 'en', {numeric: true}) < 0;
}

/** The number in llama.cpp's `buildInfo`, such as `b9222-0a1b2c3`; NaN where it has none. */
export const parseBuildNumber = (buildInfo: string | null | undefined): number =>
	Number(/^b(\d+)/.exec(buildInfo ?? '')?.[1]);

/** The Ollama releases that changed its behaviour. */
export const ollamaReleases = {llamaServerRunner: '0.30.0', parallelForAllFamilies: '0.40.15', metrics: '0.41.0'};
