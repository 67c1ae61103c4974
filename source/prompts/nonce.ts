import {randomInt} from 'node:crypto';

/**
 * Returns a nonce that no earlier prompt has started with, regardless of the seed. It has a fixed number of digits, so
 * its token count is stable.
 */
export const generateNonce = (): string => String(randomInt(1e11, 1e12));
