/** Source of a cache hit. `external` is a KV connector or storage backend whose location the engine does not report. */
export const cacheTierNames = ['gpu', 'host', 'disk', 'remote', 'external'] as const;
export type CacheTier = (typeof cacheTierNames)[number];
