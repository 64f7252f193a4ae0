import { ExactNumber } from './exact-number.js';

/** About what V8 needs for the smallest object, or for a short string and its place. */
export const VALUE_BYTES = 64;

/** What a worker thread found out about a large list or object, so that no walk of it is needed. */
export interface LargeValue {
  /** As `stringifyJson` writes it. */
  readonly text: Buffer;
  readonly overhead: number;
  readonly digest?: string;
  /** For a call's arguments, the digest that a receipt gives the request. */
  readonly request?: { readonly tool: string; readonly digest: string };
  readonly holdsNull?: boolean;
  /** What the scan finds with nothing waived. */
  readonly findings?: readonly { readonly rule: string; readonly pointer: string }[];
}

/** Such facts are kept this far below a message's top, which is as deep as acle copies one. */
export const NOTED_DEPTH = 3;

/** JSON values are never changed, so a fact holds for as long as its value lives. */
let known: WeakMap<object, LargeValue> | undefined;

export function noteLarge(value: object, facts: LargeValue): void {
  (known ??= new WeakMap()).set(value, facts);
}

export function largeValue(value: unknown): LargeValue | undefined {
  return known && typeof value === 'object' && value !== null ? known.get(value) : undefined;
}

/** Whether the value is a large one, or a copy of the top of one. */
export function holdsLarge(value: unknown, depth = NOTED_DEPTH): boolean {
  if (known === undefined || typeof value !== 'object' || value === null) return false;
  if (known.has(value)) return true;
  return depth > 0 && Object.values(value).some((member) => holdsLarge(member, depth - 1));
}

/** The memory that a parsed value takes, apart from its text. */
export function overheadOf(value: unknown): number {
  return measure(value, 0);
}

/** The memory that a parsed value takes. */
export function weightOf(value: unknown): number {
  return measure(value, 1);
}

function measure(value: unknown, perCharacter: 0 | 1): number {
  if (typeof value === 'string') return VALUE_BYTES + perCharacter * value.length;
  if (typeof value !== 'object' || value === null) return VALUE_BYTES;
  if (value instanceof ExactNumber) return measure(value.text, perCharacter);
  const large = largeValue(value);
  if (large) return large.overhead + perCharacter * large.text.length;
  let bytes = VALUE_BYTES;
  if (Array.isArray(value)) for (const item of value) bytes += measure(item, perCharacter);
  else {
    const members = value as Record<string, unknown>;
    for (const key in members)
      bytes += measure(key, perCharacter) + measure(members[key], perCharacter);
  }
  return bytes;
}
