export type OptionalNumber = number | null | undefined;

export const unknownPlaceholder = '–';

const createFormatter =
	(formatValue: (value: number) => string) =>
	(value: OptionalNumber): string =>
		value === null || value === undefined || !Number.isFinite(value) ? unknownPlaceholder : formatValue(value);

/** Formats with about three significant digits, never in exponent notation. */
export const formatNumber = createFormatter(value => {
	const magnitude = Math.abs(value);
	if (magnitude === 0 || magnitude >= 99.95) return value.toFixed(0);
	return value.toFixed(
		magnitude >= 9.995 ? 1 : magnitude >= 0.095 ? 2 : Math.min(6, 1 - Math.floor(Math.log10(magnitude))),
	);
});

export const formatCount = createFormatter(value => String(Math.round(value)).replace(/\B(?=(\d{3})+$)/g, ','));

export const formatDuration = createFormatter(value =>
	Math.abs(value) < 0.9995 ? `${formatNumber(value * 1000)} ms` : `${formatNumber(value)} s`,
);

export const formatPercent = createFormatter(value => `${(value * 100).toFixed(value > 0 && value < 0.0995 ? 1 : 0)}%`);

export const formatTokenRate = createFormatter(value => `${formatNumber(value)} tok/s`);

/** K is 1,000 and M is 1,000,000, as in `parseSize`: 32,768 is 32.8K. */
export const formatTokens = createFormatter(value => {
	if (value < 999.5) return String(Math.round(value));
	const [scaled, suffix] = value < 999_500 ? [value / 1e3, 'K'] : [value / 1e6, 'M'];
	return `${Number(scaled.toFixed(scaled < 99.95 ? 1 : 0))}${suffix}`;
});

const padTwoDigits = (part: number) => String(part).padStart(2, '0');

/** Formats seconds as `1:42`, or as `2:01:42` from one hour. */
export const formatClockTime = createFormatter(value => {
	const totalSeconds = Math.max(0, Math.round(value));
	const hours = Math.floor(totalSeconds / 3600);
	const minutes = Math.floor(totalSeconds / 60) % 60;
	return `${hours > 0 ? `${hours}:${padTwoDigits(minutes)}` : minutes}:${padTwoDigits(totalSeconds % 60)}`;
});

/** Formats a duration in seconds below 60 s, otherwise as `1:42`. */
export const formatLongDuration = createFormatter(value =>
	value < 60 ? formatDuration(value) : formatClockTime(value),
);

export const formatPlural = (amount: number, noun: string): string =>
	`${formatCount(amount)} ${noun}${amount === 1 ? '' : 's'}`;

/** Formats an ISO 8601 UTC timestamp with minute precision. Other strings are returned unchanged. */
export const formatDateTime = (iso: string): string => iso.replace(/T(\d\d:\d\d):[\d.]+(Z|\+00:00)$/, ' $1 UTC');

/** Formats `unix_s` in the local time zone, as `2027-01-31` and `17:05:09`. */
export function formatLocalTime(unix_s: number): {day: string; time: string} {
	const date = new Date(unix_s * 1000);
	return {
		day: [date.getFullYear(), date.getMonth() + 1, date.getDate()].map(padTwoDigits).join('-'),
		time: [date.getHours(), date.getMinutes(), date.getSeconds()].map(padTwoDigits).join(':'),
	};
}
