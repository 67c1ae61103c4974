/** Reads the system-wide monotonic clock, so timestamps from different processes can be subtracted. */
export const getMonotonicMs = () => Number(process.hrtime.bigint()) / 1e6;
