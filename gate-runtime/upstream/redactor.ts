import { existsSync } from 'node:fs';
import { unescape } from 'node:querystring';

import { AcleError } from '../../src/core/errors/errors.js';
import {
  isArray,
  isObject,
  type Json,
  type JsonObject,
  objectOf,
  stringifyJson,
} from '../../src/core/json/json.js';
import { largeValue } from '../../src/core/json/large.js';
import type { ClientCredentials } from '../../src/core/mcp/http/client.js';
import type { Message } from '../../src/core/mcp/message.js';
import { scanText } from '../../src/core/scan/scan.js';
import { escapedForms } from '../../src/core/text/escaped-forms.js';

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

  readonly #clean = new WeakSet<JsonObject>();

  constructor(readonly credentials: readonly Credential[]) {
    this.marks = [...new Set(credentials.map(markOf))];
    this.text = replacer(credentials);
    this.#exceptWords = replacer(credentials.filter((it) => it.between ?? !isPlainWord(it.value)));
  }

  /** `holdsDefinitions` is for an answer that is compared with the signed manifest. */
  message(message: Message, holdsDefinitions: boolean): Message {
    if (this.#clean.has(bodyOf(message))) return message;
    const replace = holdsDefinitions ? this.#exceptWords : this.text;
    const clean = (body: JsonObject): JsonObject => objectOf(this.#json(body, replace));
    if (message.kind !== 'response') {
      return { ...message, params: message.params && clean(message.params) };
    }
    const { result, error } = message.answer;
    return { ...message, answer: result ? { result: clean(result) } : { error: clean(error) } };
  }

  /** For a large message that a worker has already searched for these credentials. */
  noteClean(message: Message): void {
    this.#clean.add(bodyOf(message));
  }

  /** One of the marks that a value holds, if it holds any. */
  markIn(value: JsonObject): string | undefined {
    if (this.marks.length === 0) return undefined;
    const text = largeValue(value)?.text ?? stringifyJson(value);
    return text.includes(MARK_START) ? this.marks.find((it) => text.includes(it)) : undefined;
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

function bodyOf(message: Message): JsonObject {
  if (message.kind !== 'response') return message.params ?? {};
  return message.answer.result ?? message.answer.error;
}

const MARK_START = '[redacted by acle: ';

function markOf({ name }: Credential): string {
  return `${MARK_START}${name.replace(/[^\w.-]/g, '')}]`;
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

/** A login's token changes, so the redactor follows the headers that were last sent. */
export function watchCredentials(
  url: URL,
  credentials: ClientCredentials,
): {
  credentials: ClientCredentials;
  redactor: () => Redactor;
} {
  const redactorFor = (named: Record<string, string>): Redactor =>
    new Redactor([...credentialsIn({ named, words: [url.href] }), ...credentialsInPath(url)]);
  let [sent, redactor] = ['', redactorFor({})];
  const headers: ClientCredentials['headers'] = async (method, target) => {
    const all = await credentials.headers(method, target);
    // A proof is made anew for each request, and is good for no other.
    const { dpop, ...lasting } = all;
    const now = JSON.stringify(lasting);
    if (now !== sent) [sent, redactor] = [now, redactorFor(lasting)];
    return all;
  };
  return { credentials: { ...credentials, headers }, redactor: () => redactor };
}

/* Which of the values that a server is given are credentials. */

/** A shorter value turns up by chance. */
export const SHORTEST_CREDENTIAL = 8;

export interface Credential {
  /** The variable, flag or header that holds it. */
  readonly name: string;
  readonly value: string;
  /** It counts only between these two texts, because it is short or is also used in the open. */
  readonly between?: readonly [string, string];
}

/** What a server is launched or called with. */
export interface Given {
  /** Variables or headers. */
  readonly named: Readonly<Record<string, string>>;
  /** Arguments, or a URL. */
  readonly words: readonly string[];
}

/** What a server gets in place of a secret that the gate holds for it. */
const PLACEHOLDER = /^acle_[0-9a-f]{36}$/;
/** Passwords of development set-ups. Taking one out of all text would garble that, and give it away. */
const EVERYDAY_WORD = /^(password|postgres|database|changeme|username|localhost|development)$/i;
/** A token as a URL's user, or as a part of its path, as a webhook's is. */
const KEY_IN_URL = /(?<=\/)(?=[\w-]*\d)(?=[\w-]*[a-z])[\w-]{16,}(?![\w.:-])/gi;
const CREDENTIAL_WORD =
  /(token|secret|password|passwd|passphrase|credential|apikey|accesskey|privatekey|cookie)s?$|^(keys?|pass|pwd?|pat|auth|authorization|bearer|jwt|creds|sig|signature)$/;
/** `TOKEN_FILE` and `AUTH_MODE` are about a credential, and hold none. */
const ABOUT_A_CREDENTIAL =
  /^(file|path|dir|folder|url|uri|endpoint|host|domain|port|type|mode|method|scheme|provider|name|user|username|email|region|scopes?|audience|issuer|prefix|store|limit|ttl|timeout|enabled|algorithm|arn)$/;
/** `PROJECT_KEY` and `MAX_TOKENS` use the word in another sense. */
const OTHER_SENSE =
  /^pwd$|\b(project|space|board|issue|team|sort|partition|primary|cache|public) keys?\b|\b(max|min) (\w+ )?tokens\b/;
/** In a query, a connection string, a flag, a header or JSON. */
const ASSIGNMENT =
  /(?<![\w.-])([\w.-]{1,64})["']?(?:=|: *)(?=["']?(?:(?:Bearer|Basic|Token) +)?([^\s"'&;,]+))/gi;
const URL_PASSWORD = /:\/\/([^\s/:@]*):([^\s/]+)@(?=[^\s/@]*(?:[\s/]|$))/g;

export function credentialsIn({ named, words }: Given): Credential[] {
  const flagged = words.map((word, at): [string, string] => {
    const flag = /^--?([\w-]+)$/.exec(words[at - 1] ?? '')?.[1];
    return [flag !== undefined && !word.startsWith('-') ? flag : '', word];
  });
  const given = Object.entries(named).filter(([, value]) => !PLACEHOLDER.test(value));
  const entries = [...given, ...flagged];
  const open = entries.filter(([name]) => !namesCredential(name)).map(([, value]) => value);
  // `POSTGRES_PASSWORD=postgres` beside `POSTGRES_USER=postgres` hides nothing.
  const isOpenWord = (value: string): boolean =>
    EVERYDAY_WORD.test(value) || (isPlainWord(value) && open.includes(value));
  return entries
    .flatMap(([name, value]) => [...wholeValue(name, value), ...partsOf(name || 'argument', value)])
    .filter(
      ({ value, between }) =>
        between ?? (value.length >= SHORTEST_CREDENTIAL && !isOpenWord(value)),
    );
}

/** The path of a remote server's URL, if a part of it looks like a key. */
function credentialsInPath({ pathname }: URL): Credential[] {
  const isKey = (part: string): boolean =>
    part.length >= SHORTEST_CREDENTIAL && /[\dA-Z]/.test(part.slice(1));
  return pathname.split('/').some(isKey) ? [{ name: 'URL', value: pathname.slice(1) }] : [];
}

/** Such as `postgres` or `password`, which a schema or a description may hold by chance. */
function isPlainWord(value: string): boolean {
  return /^[a-z]{1,12}$/.test(value);
}

function namesCredential(name: string): boolean {
  const words =
    name
      .replace(/(?<=[a-z])(?=[A-Z])/g, ' ')
      .toLowerCase()
      .match(/[a-z]+/g) ?? [];
  if (ABOUT_A_CREDENTIAL.test(words.at(-1) ?? '') || OTHER_SENSE.test(words.join(' ')))
    return false;
  return words.some((word) => CREDENTIAL_WORD.test(word));
}

function wholeValue(name: string, written: string): Credential[] {
  const value = written.trim();
  // GOOGLE_APPLICATION_CREDENTIALS and its kin name a file.
  if (!namesCredential(name) || (value.startsWith('/') && existsSync(value))) return [];
  const bare = value.replace(/^(Bearer|Basic|DPoP|Token) +/i, '');
  // A server may use one item of a list, or print one line of a key.
  const items = bare.split(/[\r\n,]+/).filter((item) => /^\s*[\w+/=.-]{16,}\s*$/.test(item));
  return [bare, ...items].map((part) => ({ name, value: part.trim() }));
}

function partsOf(name: string, text: string): Credential[] {
  const assigned = [...text.matchAll(ASSIGNMENT)].flatMap(([, key = '', value = '']) =>
    value.startsWith('//') ? [] : [value, unescape(value)].flatMap((form) => wholeValue(key, form)),
  );
  const passwords = [...text.matchAll(URL_PASSWORD)].flatMap(([, user = '', value = '']) => {
    const forms = [value, unescape(value)].map((form) => ({ name, value: form }));
    const inUrl = forms.map((form): Credential => ({ ...form, between: [`${user}:`, '@'] }));
    const isUsedOpenly = text.split(value).length > 2 && isPlainWord(value);
    return isUsedOpenly ? inUrl : [...inUrl, ...forms];
  });
  const knownForms = scanText(text)
    .filter(({ rule }) => rule.startsWith('credential.') && rule !== 'credential.url-password')
    .map(({ start, end }) => ({ name, value: text.slice(start, end) }));
  // Such a part may also be an id that results hold by itself, so it counts only inside the URL.
  const inUrls = [...text.matchAll(/https?:\/\/[^\s?#"']+/g)].flatMap(([url]) =>
    [...url.matchAll(KEY_IN_URL)].map(({ 0: value, index }): Credential => {
      const isUser = url[index + value.length] === '@';
      return isUser ? { name, value } : { name, value, between: [url.slice(0, index), ''] };
    }),
  );
  return [...assigned, ...passwords, ...inUrls, ...knownForms];
}
