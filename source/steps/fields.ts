import * as z from 'zod';
import {agentIds} from '../agents/names.ts';
import {limits} from '../base/limits.ts';

/** Schema for a list of `item`, or a single `item` as shorthand for a one-element list. */
export const createOneOrMoreSchema = <Item extends z.ZodType>(item: Item) =>
	z.union([item, z.array(item).min(1).max(1000)]);

export const toUniqueList = <Item>(value: Item | Item[]): Item[] => [
	...new Set(Array.isArray(value) ? value : [value]),
];

/** Schema of the key `as`: the coding agents whose requests a step sends. */
export const agentListSchema = createOneOrMoreSchema(z.enum(agentIds));

export const agentCountSchema = z.int().min(1).max(limits.agents);
export const promptTokensSchema = z.int().min(1).max(limits.promptTokens);
export const outputTokensSchema = z.int().min(1).max(limits.outputTokens);
export const repeatsSchema = z.int().min(1).max(1000);
