import {
  type Static,
  type TLiteral,
  type TObject,
  type TProperties,
  type TRecord,
  type TSchema,
  type TString,
  type TUnion,
  type TUnsafe,
  Type,
} from '@sinclair/typebox';
import { type TypeCheck, TypeCompiler, type ValueError } from '@sinclair/typebox/compiler';

import { printable } from '../text/text.js';
import type { Json, JsonObject } from './json.js';

/** One of acle's own formats: a TypeBox schema that gives the type and checks it at the edge. */
export class Shape<T extends TSchema> {
  #compiled: TypeCheck<T> | undefined;

  constructor(readonly schema: T) {}

  matches(value: unknown): value is Static<T> {
    return this.#check().Check(value);
  }

  /** What is wrong with a value, first fault first. */
  faults(value: unknown): ValueError[] {
    return [...this.#check().Errors(value)];
  }

  /** The first fault in a few words, for values that a program sent. */
  explain(value: unknown): string {
    const fault = this.#check().Errors(value).First();
    return fault
      ? `${printable(fault.path.slice(0, 200)) || 'the value'}: ${fault.message}`
      : 'valid';
  }

  #check(): TypeCheck<T> {
    return (this.#compiled ??= TypeCompiler.Compile(this.schema));
  }
}

/** An object with no members but the given ones. */
export function closed<T extends TProperties>(members: T, description?: string): TObject<T> {
  return Type.Object(members, { additionalProperties: false, ...(description && { description }) });
}

/** An object with any keys. TypeBox's own key pattern would skip keys that hold a line break. */
export function mapOf<T extends TSchema>(value: T, description?: string): TRecord<TString, T> {
  const key = Type.String({ pattern: '^[\\s\\S]*$' });
  return Type.Record(key, value, description === undefined ? {} : { description });
}

export function oneOf<const T extends readonly string[]>(
  words: T,
  description?: string,
): TUnion<TLiteral<T[number]>[]> {
  const options = words.map((word) => Type.Literal<T[number]>(word));
  return Type.Union(options, description === undefined ? {} : { description });
}

export const AnyJson: TUnsafe<Json> = Type.Unsafe<Json>(Type.Unknown());
export const AnyObject: TUnsafe<JsonObject> = Type.Unsafe<JsonObject>(Type.Object({}));
export const Digest: TString = Type.String({ pattern: '^sha256:[0-9a-f]{64}$' });
