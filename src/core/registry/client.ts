import { type Static, type TSchema, Type } from '@sinclair/typebox';

import { AcleError, isErrorCode } from '../errors/errors.js';
import { isArray, type JsonObject, objectOf, stringsOf } from '../json/json.js';
import { Shape } from '../json/shape.js';
import { describeRelease, type Release } from '../manifest/reference.js';
import { quote } from '../text/text.js';
import { Entry } from './entry.js';
import {
  type Answer,
  describeAnswer,
  exchange,
  jsonOf,
  type Outgoing,
  parseUrl,
  shown,
} from './http.js';

const MAX_PAGES = 500;

const entryShape = new Shape(Entry);
const pageShape = new Shape(
  Type.Object({
    servers: Type.Union([Type.Array(Entry), Type.Null()]),
    metadata: Type.Optional(
      Type.Object({ nextCursor: Type.Optional(Type.Union([Type.String(), Type.Null()])) }),
    ),
  }),
);

/** Speaks the MCP registry's API, and the uploads that an acle registry adds to it. */
export class RegistryClient {
  /** Ends in a slash. */
  readonly url: URL;

  constructor(
    url: string,
    private readonly timeoutMs?: number,
  ) {
    const { origin, pathname } = parseUrl(url, '--registry');
    this.url = new URL(`${origin}${pathname.replace(/(\/v0(\.1)?)?\/?$/, '')}/`);
  }

  /** Whether it is an acle registry, which stores manifests itself. */
  async holdsManifests(): Promise<boolean> {
    const answer = await this.request('acle/v1');
    if (answer.status >= 500) throw unexpected(answer);
    return answer.status === 200 && objectOf(jsonOf(answer))['format'] === 1;
  }

  /** A version, which may be `latest`. One that was withdrawn is found only by its number. */
  async find(release: Release): Promise<Entry | undefined> {
    const isLatest = release.version === 'latest';
    const answer = await this.request(
      versionPath(release) + (isLatest ? '' : '?include_deleted=true'),
    );
    if (answer.status === 404) return undefined;
    const entry = read(entryShape, answer);
    const { name, version } = entry.server;
    if (name === release.name && (isLatest || version === release.version)) return entry;
    const cause = `Asked for ${describeRelease(release)}, the registry gave ${describeRelease(entry.server)}.`;
    throw new AcleError('protocol_mismatch', `${cause} Tell its operator.`);
  }

  async get(release: Release): Promise<Entry> {
    const entry = await this.find(release);
    if (entry) return entry;
    const cause = `${this.url.href} has no ${describeRelease(release)}.`;
    throw new AcleError('input_unreadable', `${cause} Look for it with "acle registry search".`);
  }

  /** The latest version of each server that matches, page after page. */
  async *search(text: string): AsyncGenerator<Entry> {
    const query = new URLSearchParams({ search: text, version: 'latest', limit: '100' });
    for (const seen = new Set<string>(); seen.size < MAX_PAGES;) {
      const { servers, metadata } = read(
        pageShape,
        await this.request(`v0.1/servers?${query.toString()}`),
      );
      yield* servers ?? [];
      const cursor = metadata?.nextCursor;
      if (!cursor) return;
      if (seen.has(cursor)) break;
      seen.add(cursor);
      query.set('cursor', cursor);
    }
    const cause = `The pages of ${this.url.href} loop, or run past ${MAX_PAGES}.`;
    throw new AcleError('protocol_mismatch', `${cause} Search for more exact text.`);
  }

  /** What the registry would refuse in a server.json. Nothing if it has no such check. */
  async validate(server: JsonObject): Promise<string[]> {
    const answer = await this.request('v0.1/validate', { method: 'POST', body: server });
    if (answer.status === 422) return [describeAnswer(answer)];
    const { valid, issues } = objectOf(jsonOf(answer));
    if (answer.status !== 200 || valid !== false) return [];
    const errors = (isArray(issues) ? issues.map(objectOf) : [])
      .filter(({ severity = 'error' }) => severity === 'error')
      .map(({ path, message }) =>
        quote(stringsOf([path, message]).filter(Boolean).join(': '), 600),
      );
    return errors.length > 0 ? errors : ['It gives no reason.'];
  }

  /** Sends what changes the registry, or trades a credential. */
  async submit(path: string, outgoing: Outgoing): Promise<JsonObject> {
    const answer = await this.request(path, { method: 'POST', ...outgoing });
    const body = objectOf(jsonOf(answer));
    if (answer.status === 200 || answer.status === 201) return body;
    if (answer.status < 400 || answer.status >= 500 || answer.status === 429)
      throw unexpected(answer);
    const stated = isErrorCode(body['code']) && new AcleError(body['code'], '');
    // A registry may name the refusal, but can't make it look like anything but one.
    const code = stated && stated.exitStatus === 3 ? stated.code : 'publish_refused';
    throw new AcleError(code, describeAnswer(answer), { status: answer.status });
  }

  private request(path: string, outgoing: Outgoing = {}): Promise<Answer> {
    return exchange(new URL(path, this.url), { timeoutMs: this.timeoutMs, ...outgoing });
  }
}

export function versionPath({ name, version }: Release): string {
  return `v0.1/servers/${encodeURIComponent(name)}/versions/${encodeURIComponent(version)}`;
}

function read<T extends TSchema>(shape: Shape<T>, answer: Answer): Static<T> {
  if (answer.status !== 200) throw unexpected(answer);
  const value = jsonOf(answer);
  if (shape.matches(value)) return value;
  const cause = `${shown(answer.url)} didn't answer as an MCP registry (${shape.explain(value)}).`;
  throw new AcleError('protocol_mismatch', `${cause} Check --registry.`);
}

function unexpected(answer: Answer): AcleError {
  return new AcleError('unreachable', `${describeAnswer(answer)}. Check --registry, or try again.`);
}
