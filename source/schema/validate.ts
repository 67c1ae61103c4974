import * as z from 'zod';
import {UserError} from '../base/errors.ts';
import {isObject} from '../base/json.ts';

/** An object parsed from a file and not yet validated. */
export type UnvalidatedObject = Record<string, unknown>;

type DefaultsApplier = (value: unknown) => unknown;

/** A missing non-nullable number or enum gets no default, because any default would be fabricated data. */
function createDefaultsApplier(schema: z.core.$ZodType): DefaultsApplier {
	if (schema instanceof z.ZodNullable) {
		const applyDefaults = createDefaultsApplier(schema.unwrap());
		return value => (value === undefined || value === null ? null : applyDefaults(value));
	}
	if (schema instanceof z.ZodArray) {
		const applyDefaults = createDefaultsApplier(schema.element);
		return value => (Array.isArray(value) ? value.map(applyDefaults) : (value ?? []));
	}
	if (schema instanceof z.ZodObject) {
		const fields = Object.entries(schema.shape).map(([key, field]) => ({
			key,
			applyDefaults: createDefaultsApplier(field),
		}));
		return value => {
			const object = value ?? {};
			if (!isObject(object)) return value;
			for (const {key, applyDefaults} of fields) {
				const originalValue = object[key];
				const valueWithDefaults = applyDefaults(originalValue);
				if (valueWithDefaults !== originalValue) object[key] = valueWithDefaults;
			}
			return object;
		};
	}
	if (schema instanceof z.ZodRecord) return value => value ?? {};
	if (schema instanceof z.ZodString) return value => value ?? '';
	if (schema instanceof z.ZodBoolean) return value => value ?? false;
	return value => value;
}

/**
 * Descends to the first invalid field before asking zod for a message, because zod overflows the stack when it lists
 * 100,000 issues.
 */
function describeFirstError(schema: z.core.$ZodType, value: unknown, fieldPath: string): string {
	if (schema instanceof z.ZodNullable) return describeFirstError(schema.unwrap(), value, fieldPath);
	if (schema instanceof z.ZodArray && Array.isArray(value)) {
		const index = value.findIndex(item => !z.validate(schema.element, item));
		return describeFirstError(schema.element, value[index], `${fieldPath}[${index}]`);
	}
	if (schema instanceof z.ZodObject && isObject(value)) {
		for (const [key, field] of Object.entries(schema.shape)) {
			if (!z.validate(field, value[key]))
				return describeFirstError(field, value[key], fieldPath ? `${fieldPath}.${key}` : key);
		}
	}
	const message = z.safeParse(schema, value).error?.issues[0]?.message ?? '';
	return `${fieldPath}: ${message.replace(/^Invalid \w+: /, '').replace('received undefined', 'found nothing')}`;
}

/** Cached per schema, because every file in a directory of older results needs the same applier. */
const defaultsApplierCache = new WeakMap<z.ZodType, DefaultsApplier>();

/** Describes invalid file content. The reader prefixes the message with the file name. */
export class FileContentError extends UserError {}

/**
 * Fills the missing fields of `value` with null or empty values and validates it. Mutates `value`, so that fields
 * unknown to the schema are preserved. `fieldPath` is its path within the file.
 */
export function applyDefaultsAndValidate<Schema extends z.ZodType>(
	schema: Schema,
	value: unknown,
	fieldPath = '',
): z.infer<Schema> {
	if (z.validate(schema, value)) return value as z.infer<Schema>;
	const applyDefaults = defaultsApplierCache.get(schema) ?? createDefaultsApplier(schema);
	defaultsApplierCache.set(schema, applyDefaults);
	const valueWithDefaults = applyDefaults(value);
	if (z.validate(schema, valueWithDefaults)) return valueWithDefaults as z.infer<Schema>;
	throw new FileContentError(
		`is damaged at ${describeFirstError(schema, valueWithDefaults, fieldPath)}. Fix that field, or use another copy.`,
	);
}

/** Validates an optional array of objects. */
export const parseObjectArray = (list: unknown, fieldPath: string): UnvalidatedObject[] =>
	applyDefaultsAndValidate(z.array(z.looseObject({})), list, fieldPath);

/** Returns the objects in `list` without validation, or an empty array if `list` is not an array. */
export const filterObjects = (list: unknown): UnvalidatedObject[] => (Array.isArray(list) ? list.filter(isObject) : []);
