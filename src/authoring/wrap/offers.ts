import { join } from 'node:path';

import type { Code } from '../../../gate-runtime/workload/sources/program.js';
import type { Need } from '../../core/errors/need.js';
import { objectOf, stringsOf } from '../../core/json/json.js';
import type { Manifest } from '../../core/manifest/format.js';
import { inSlices, statOf, textOf } from '../../core/platform/disk.js';
import { endpointsIn } from './call-arguments.js';
import { endpointNeed, looksLikeTelemetry } from './endpoints.js';

const SOURCE = /\.([cm]?[jt]s|py|sh|rb|go)$/;
const NOT_RUN =
  /(^|\/)(tests?|__tests__|examples?|docs?|node_modules|vendor)\/|\.(test|spec|d)\.\w+$/;
/** A URL at the start of a string, with what stands just before it. */
const URL_LITERAL =
  /["'`](https?:\/\/[a-z\d.-]{1,253}(?::\d{1,5})?)((?:\/[\w./-]{0,100})?)(?=["'`/?$]|\{)/gi;
const API_HOST = /^https?:\/\/(api[.-]|[\w-]+[.-]api\.|\w+\.googleapis\.com)/i;
const API_PATH = /^\/(api|v\d+|graphql|rest)(\/|$)/;
const API_NAME =
  /(api|base|endpoint)_?(url|uri|base|host|root|endpoint)?["']?\s*[:=,][^;\n]{0,60}$/i;
const NOT_AN_API =
  /(^|\.)(example\.\w+|example|invalid|w3\.org|json-schema\.org|schema\.org):|(^|[.-])(your|my)[\w-]*\.|^(docs?|developers?|schemas?|ns|purl)\./;
const MAX = { hosts: 3, bytes: 32 * 2 ** 20 };

/** What a server will probably need, though it has not tried yet. Only a person's yes opens it. */
export async function offersFor(
  code: Code | undefined,
  { tools }: Manifest,
  hasCredential: boolean,
): Promise<Need[]> {
  const takesUrl = Object.values(tools).some(({ definition }) =>
    stringsOf(objectOf(definition['inputSchema'])['required']).includes('url'),
  );
  if (takesUrl && !hasCredential) return [{ flag: '--endpoint', value: '*:443' }];
  return code
    ? (await apiHostsIn(code)).flatMap((endpoint) => endpointNeed({ endpoint, reason: '' }) ?? [])
    : [];
}

/** The endpoints that a server's own code most clearly names as an API. */
export async function apiHostsIn({ root, files }: Code): Promise<string[]> {
  const scores = new Map<string, number>();
  let room = MAX.bytes;
  await inSlices(
    files.filter((file) => SOURCE.test(file) && !NOT_RUN.test(file)),
    (file) => {
      const size = statOf(join(root, file))?.size ?? 0;
      if (size > room) return;
      room -= size;
      for (const [endpoint, score] of scored(textOf(join(root, file)))) {
        scores.set(endpoint, (scores.get(endpoint) ?? 0) + score);
      }
    },
  );
  const ranked = [...scores].sort(([, a], [, b]) => b - a);
  return ranked.slice(0, MAX.hosts).map(([endpoint]) => endpoint);
}

function* scored(source: string): Generator<[string, number]> {
  for (const { 1: origin = '', 2: path = '', index } of source.matchAll(URL_LITERAL)) {
    const before =
      source
        .slice(Math.max(0, index - 100), index)
        .split('\n')
        .at(-1) ?? '';
    if (/^\s*(\/\/|#|\*)/.test(before)) continue;
    const isRequested = /\b(fetch|get|post|request)\($/.test(before);
    const signs = [API_HOST.test(origin), API_PATH.test(path), API_NAME.test(before), isRequested];
    const [endpoint] = signs.some(Boolean) ? endpointsIn([origin]) : [];
    if (endpoint && !NOT_AN_API.test(endpoint) && !looksLikeTelemetry(endpoint))
      yield [endpoint, signs.filter(Boolean).length];
  }
}
