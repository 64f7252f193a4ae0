import { existsSync } from 'node:fs';
import { unescape } from 'node:querystring';

import { scanText } from '../../src/core/scan/scan.js';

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
export function credentialsInPath({ pathname }: URL): Credential[] {
  const isKey = (part: string): boolean =>
    part.length >= SHORTEST_CREDENTIAL && /[\dA-Z]/.test(part.slice(1));
  return pathname.split('/').some(isKey) ? [{ name: 'URL', value: pathname.slice(1) }] : [];
}

/** Such as `postgres` or `password`, which a schema or a description may hold by chance. */
export function isPlainWord(value: string): boolean {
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
