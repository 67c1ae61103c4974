/**
 * Prefix of the first line of Claude Code's system prompt. Engines detect the line by this prefix, and some remove it.
 */
export const billingLinePrefix = 'x-anthropic-billing-header:';

export const isBillingLine = (text: string): boolean => text.startsWith(billingLinePrefix);
