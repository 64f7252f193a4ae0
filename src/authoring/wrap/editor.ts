import { isDeepStrictEqual } from 'node:util';
import { AcleError, orUndefined } from '../../core/errors/errors.js';
import {
  childPointer,
  isArray,
  type Json,
  type JsonObject,
  objectOf,
  own,
  valueAt,
} from '../../core/json/json.js';
import { quote } from '../../core/text/text.js';
import { parseDocument, syntaxOf } from './document.js';
import type { Document, KeyPath, Member, Span } from './document-parts.js';

type Value = string | readonly string[] | Readonly<Record<string, string>>;
type Change = (entry: JsonObject) => JsonObject;

/**
 * Edits one server's entry, and leaves every other character of the file as it is. Each edit is
 * parsed again, and must have changed the file's meaning in exactly the way intended.
 */
export class EntryEditor {
  #document: Document;

  constructor(
    public text: string,
    private readonly file: string,
    private readonly at: KeyPath,
  ) {
    this.#document = parseDocument(text, file);
  }

  get entry(): JsonObject {
    return objectAt(this.#document.value, this.at);
  }

  /** A new key goes after `anchor`. */
  set(key: string, value: Value, anchor = key): void {
    const change: Change = (entry) => ({ ...entry, [key]: value });
    const exists = this.entry[key] !== undefined;
    const { value: span, ...member } = this.#valued(exists ? key : anchor);
    if (exists) {
      this.#splice(span, this.#gap + this.#literal(value), change);
      return;
    }
    const lead = this.text.slice(member.start, member.key[0]) + this.#keyText(key);
    const text = `${lead}${this.#sign} ${this.#literal(value)}`;
    this.#splice([span[1], span[1]], this.#separator(member) + text, change);
  }

  rename(from: string, to: string): void {
    const change: Change = (entry) => ({ ...omit(entry, from), [to]: entry[from] });
    this.#splice(this.#member(from).key, this.#keyText(to), change);
  }

  remove(key: string): void {
    const { start, value, hasCommas } = this.#valued(key);
    const before = (hasCommas ? /,\s*$/ : /\r?\n[ \t]*$/).exec(this.text.slice(0, start));
    const change: Change = (entry) => omit(entry, key);
    if (before) {
      this.#splice([before.index, value[1]], '', change);
      return;
    }
    const next = this.#document.skipBlanks(value[1]);
    this.#splice([start, this.text[next] === ',' ? next + 1 : value[1]], '', change);
  }

  /** Replaces the first `count` items of a list. The others keep their layout and comments. */
  replaceFirst(key: string, count: number, words: readonly string[]): void {
    const { items, between = ', ' } = this.#valued(key);
    const old = this.entry[key];
    const all = [...words, ...(isArray(old) ? old.slice(count) : [])];
    const [first, kept] = [items[0], items[count]];
    const change: Change = (entry) => ({ ...entry, [key]: all });
    if (!first || !kept) {
      this.#splice(this.#valued(key).value, this.#gap + literal(words), change);
      return;
    }
    const text = words.map((word) => literal(word) + between).join('');
    this.#splice([first[0], kept[0]], text, change);
  }

  #separator({ start, hasCommas }: Pick<Member, 'start' | 'hasCommas'>): string {
    const lineStart = /(\r?\n|\r)[ \t]*$/.exec(this.text.slice(Math.max(0, start - 200), start));
    if (hasCommas) return `,${lineStart?.[0] ?? ' '}`;
    // In YAML, an item's first key stands after its dash.
    const column = start - this.text.lastIndexOf('\n', start) - 1;
    const indent = syntaxOf(this.file) === 'yaml' ? ' '.repeat(column) : '';
    return lineStart?.[0] ?? (this.text.includes('\r\n') ? '\r\n' : '\n') + indent;
  }

  /** What stands between a key and its value. */
  get #sign(): string {
    return syntaxOf(this.file) === 'toml' ? ' =' : ':';
  }

  get #gap(): string {
    return syntaxOf(this.file) === 'yaml' ? ' ' : '';
  }

  #literal(value: Value): string {
    if (typeof value === 'string' || isList(value)) return literal(value);
    const members = Object.entries(value).map(
      ([key, it]) => `${this.#keyText(key)}${this.#sign} ${literal(it)}`,
    );
    return `{ ${members.join(', ')} }`;
  }

  #keyText(key: string): string {
    return syntaxOf(this.file) === 'json' ? `"${key}"` : key;
  }

  #member(key: string): Member {
    const member = this.#document.member([...this.at, key]);
    if (member === undefined) throw this.#uneditable();
    return member;
  }

  #valued(key: string): Member & { readonly value: Span } {
    const { value, ...member } = this.#member(key);
    if (value === undefined) throw this.#uneditable();
    return { ...member, value };
  }

  #splice([start, end]: Span, replacement: string, change: Change): void {
    const text = this.text.slice(0, start) + replacement + this.text.slice(end);
    const expected = changedAt(this.#document.value, this.at, change);
    const document = orUndefined(() => parseDocument(text, this.file));
    // The clones have one kind of prototype.
    if (!document || !isDeepStrictEqual(structuredClone(document.value), structuredClone(expected)))
      throw this.#uneditable();
    [this.text, this.#document] = [text, document];
  }

  #uneditable(): AcleError {
    const cause = `The entry ${quote(this.at.at(-1) ?? '')} can't be edited in place.`;
    return new AcleError('usage', `${cause} Write each of its keys once, on a line of its own.`);
  }
}

export function objectAt(root: JsonObject, at: KeyPath): JsonObject {
  return objectOf(valueAt(root, at.reduce(childPointer, '')));
}

function changedAt(parent: Json | undefined, [key, ...rest]: KeyPath, change: Change): Json {
  if (key === undefined) return change(objectOf(parent));
  if (isArray(parent))
    return parent.with(Number(key), changedAt(parent[Number(key)], rest, change));
  return { ...objectOf(parent), [key]: changedAt(own(objectOf(parent), key), rest, change) };
}

function isList(value: Value): value is readonly string[] {
  return Array.isArray(value);
}

function omit(entry: JsonObject, key: string): Record<string, Json | undefined> {
  return Object.fromEntries(Object.entries(entry).filter(([name]) => name !== key));
}

/** JSON's strings and lists are TOML's and YAML's too, but for the one control character that JSON allows. */
function literal(value: string | readonly string[]): string {
  if (typeof value !== 'string') return `[${value.map(literal).join(', ')}]`;
  return JSON.stringify(value).replaceAll('\x7f', '\\u007f');
}
