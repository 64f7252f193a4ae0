import type { AcleError } from '../../core/errors/errors.js';
import type { JsonObject } from '../../core/json/json.js';

export type Span = readonly [start: number, end: number];
export type KeyPath = readonly string[];

/** Where one key and its value stand in the text. */
export interface Member {
  readonly start: number;
  /** Of a dotted key, the last part. */
  readonly key: Span;
  /** A TOML table with a header has none. */
  readonly value?: Span;
  readonly items: readonly Span[];
  /** What parts the items, if not a comma. */
  readonly between?: string;
  /** Whether commas separate it from its neighbours, and not line ends. */
  readonly hasCommas: boolean;
}

/** A client's configuration, parsed so that it can be edited in place. */
export interface Document {
  readonly value: JsonObject;
  member(path: KeyPath): Member | undefined;
  /** The offset of the next token, past white space and comments. */
  skipBlanks(offset: number): number;
}

export type Refuse = (offset: number, why: string) => AcleError;
