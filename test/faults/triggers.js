/** Each scope's `includes(request, combination)` selects the requests that a fault applies to. */
export const scopes = {
	all: {weight: 2, includes: () => true},
	one_api: {includes: ({api}, combination) => api === combination.api},
	above_size: {includes: ({sentTokens}) => sentTokens > 3000},
	after_cache_hit: {includes: ({isCacheHit}) => isCacheHit},
	under_concurrency: {includes: ({concurrency}) => concurrency > 1},
	one_replica: {includes: ({replica}) => replica === 1},
	every_nth: {includes: ({index}, {period}) => index % period === period - 1},
};

const maxWindow_s = 45;

/**
 * Each time's `isActive(progress, combination)` selects when a fault applies. The onset is a request index, because a
 * command's duration depends on the fault. `sinceOnset_s` is 0 until that request arrives.
 */
export const times = {
	always: {isActive: () => true},
	from_onset: {isActive: ({index}, {onsetIndex}) => index >= onsetIndex},
	window: {
		isActive: ({index, sinceOnset_s}, {onsetIndex, windowRequests}) =>
			index >= onsetIndex && index < onsetIndex + windowRequests && sinceOnset_s < maxWindow_s,
	},
};
