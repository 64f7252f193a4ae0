import type { Static, TSchema } from '@sinclair/typebox';

import { AcleError, isErrorCode } from '../errors/errors.js';
import { HttpClient, HttpFailure } from '../http/client.js';
import { secureUrl, serverName } from '../http/secure-url.js';
import type { SigningKey } from '../identity/keys.js';
import type { PinnedKeys } from '../identity/pinned-keys.js';
import { type Json, type JsonObject, stringifyJson } from '../json/json.js';
import { parseJson } from '../json/parse-json.js';
import type { Clock } from '../platform/clock.js';
import { printable } from '../text/text.js';
import { signCall } from './call.js';
import { failureShape, type ServiceRoute, type ServiceName } from './route.js';

/** Longer than an Issuer waits for its OAuth provider, so that its own message gets through. */
const TIMEOUT_MS = 20_000;
const MAX_ANSWER_BYTES = 16 << 20;

export interface ServiceAccess {
  readonly url: string;
  /** PEM certificates to trust for TLS, in place of the system's. */
  readonly authorities?: readonly string[];
  /** The caller's own key. */
  readonly key: SigningKey;
  readonly serviceKeys: PinnedKeys;
  readonly clock: Clock;
  readonly timeoutMs?: number;
}

/** Calls one service. It remembers no failure, so it works again as soon as the service does. */
export class ServiceClient {
  readonly #base: string;
  readonly #flag: string;
  readonly #http: HttpClient;

  constructor(
    private readonly name: ServiceName,
    private readonly access: ServiceAccess,
  ) {
    this.#flag = `--${name.toLowerCase()}`;
    this.#base = serverName(secureUrl(access.url, this.#flag));
    const connect = access.authorities && { ca: [...access.authorities] };
    this.#http = new HttpClient({ maxBytes: MAX_ANSWER_BYTES, connect, connections: 32 });
  }

  async call<In extends TSchema, Out extends TSchema>(
    route: ServiceRoute<In, Out>,
    input: Static<In> & JsonObject,
  ): Promise<Static<Out>> {
    const { status, answer } = await this.#post(route.path, stringifyJson(input));
    if (status === 200 && route.response.matches(answer)) return answer;
    if (status === 200 || !failureShape.matches(answer) || !isErrorCode(answer.code)) {
      const cause = `${this.#base} did not answer as an acle ${this.name} does (HTTP ${status}).`;
      throw new AcleError('unreachable', `${cause} Check ${this.#flag} and that it is running.`);
    }
    const message = printable(answer.message.slice(0, 2000));
    if (status === 403) throw new AcleError(answer.code, message, answer.details);
    // Not the answer's own code: the gate's caller would take a 401 to be about its token.
    const cause = `The ${this.name} at ${this.#base} (${this.#flag}) can't serve this gate.`;
    throw new AcleError('unreachable', `${cause} ${message}`);
  }

  async #post(path: string, body: string): Promise<{ status: number; answer: Json }> {
    const { key, serviceKeys, clock, timeoutMs = TIMEOUT_MS } = this.access;
    await serviceKeys.refresh();
    const audience = serviceKeys.all.map(({ id }) => id);
    const authorization = signCall({ audience, path, body }, key, clock());
    try {
      const response = await this.#http.send({
        url: new URL(this.#base + path),
        method: 'POST',
        headers: { authorization, 'content-type': 'application/json' },
        body,
        signal: AbortSignal.timeout(timeoutMs),
      });
      return { status: response.status, answer: jsonOrNull(response.body.toString()) };
    } catch (error) {
      if (!(error instanceof HttpFailure)) throw error;
      const { reason } = error;
      const advice = /certificate/i.test(reason)
        ? 'Its certificate must name that host, and come from the system or from --service-ca.'
        : `Check ${this.#flag} and that it is running.`;
      const cause = `Can't reach the ${this.name} at ${this.#base}: ${printable(reason)}.`;
      throw new AcleError('unreachable', `${cause} ${advice}`);
    }
  }
}

function jsonOrNull(text: string): Json {
  try {
    return parseJson(text);
  } catch {
    return null;
  }
}
