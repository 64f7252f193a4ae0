import { AcleError } from '../../src/core/errors/errors.js';
import {
  isArray,
  isObject,
  type Json,
  type JsonObject,
  objectOf,
} from '../../src/core/json/json.js';
import type { Message } from '../../src/core/mcp/message.js';
import { escapedForms } from '../../src/core/text/escaped-forms.js';
import { type Credential, isPlainWord } from './credentials.js';

type Replace = (text: string) => string;

/**
 * Takes the exact values of a server's own credentials out of what it sends. That stops a slip, such
 * as an error that quotes its settings. It can't stop a server that encodes them on purpose.
 */
export class Redactor {
  /** What stands in for each credential. */
  readonly marks: readonly string[];
  readonly text: Replace;
  /** For the names of members and for definitions, which a word such as `password` must not break. */
  readonly #exceptWords: Replace;

  constructor(credentials: readonly Credential[]) {
    this.marks = [...new Set(credentials.map(markOf))];
    this.text = replacer(credentials);
    this.#exceptWords = replacer(credentials.filter((it) => it.between ?? !isPlainWord(it.value)));
  }

  /** `holdsDefinitions` is for an answer that is compared with the signed manifest. */
  message(message: Message, holdsDefinitions: boolean): Message {
    const replace = holdsDefinitions ? this.#exceptWords : this.text;
    const clean = (body: JsonObject): JsonObject => objectOf(this.#json(body, replace));
    if (message.kind !== 'response') {
      return { ...message, params: message.params && clean(message.params) };
    }
    const { result, error } = message.answer;
    return { ...message, answer: result ? { result: clean(result) } : { error: clean(error) } };
  }

  error(error: AcleError): AcleError {
    const message = this.text(error.message);
    return message === error.message ? error : new AcleError(error.code, message, error.details);
  }

  /** A resource's bytes, which MCP carries in base64. */
  #blob(base64: string): string {
    const bytes = Buffer.from(base64, 'base64').toString('latin1');
    const kept = this.#exceptWords(bytes);
    return kept === bytes ? this.text(base64) : Buffer.from(kept, 'latin1').toString('base64');
  }

  #json(value: Json, replace: Replace): Json {
    if (typeof value === 'string') return replace(value);
    if (isArray(value)) return value.map((item) => this.#json(item, replace));
    if (!isObject(value)) return value;
    const members = Object.entries(value).map(([key, member]): [string, Json | undefined] => [
      this.#exceptWords(key),
      key === 'blob' && typeof member === 'string'
        ? this.#blob(member)
        : member && this.#json(member, replace),
    ]);
    return Object.fromEntries(members);
  }
}

function markOf({ name }: Credential): string {
  return `[redacted by acle: ${name.replace(/[^\w.-]/g, '')}]`;
}

/** One pass, with the longest form first, so that no mark is searched again. */
function replacer(credentials: readonly Credential[]): Replace {
  const marks = new Map<string, string>();
  for (const credential of credentials) {
    const [before, after] = credential.between ?? ['', ''];
    for (const form of escapedForms(credential.value)) {
      marks.set(before + form + after, before + markOf(credential) + after);
    }
  }
  const forms = [...marks.keys()].sort((a, b) => b.length - a.length);
  return (text) => {
    const found = forms.filter((form) => text.includes(form));
    if (found.length === 0) return text;
    const literal = found.map((form) => form.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'));
    return text.replace(new RegExp(literal.join('|'), 'g'), (form) => marks.get(form) ?? '');
  };
}
