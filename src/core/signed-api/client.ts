import type { Static, TSchema } from '@sinclair/typebox';

import type { Evidence, Verifier } from '../attestation/evidence.js';
import type { TpmAttester } from '../attestation/tpm/attester.js';
import { readCertificates } from '../attestation/tpm/certificate.js';
import { AcleError, isErrorCode } from '../errors/errors.js';
import { HttpClient, HttpFailure, type HttpRequest } from '../http/client.js';
import { tlsAdvice } from '../http/failure.js';
import { secureUrl, serverName } from '../http/secure-url.js';
import { homeKey, type SigningKey } from '../identity/keys.js';
import { PinnedKeys } from '../identity/trusted-keys.js';
import { type Json, type JsonObject, stringifyJson } from '../json/json.js';
import { tryParseJson } from '../json/parse-json.js';
import { Application, type Issuer } from '../lease/lease.js';
import type { Clock } from '../platform/clock.js';
import type { Home } from '../storage/home.js';
import { printable } from '../text/text.js';
import { signCall } from './call.js';
import {
  APPRAISE,
  BEGIN_ENROLMENT,
  CHALLENGE,
  failureShape,
  FINISH_ENROLMENT,
  ISSUE,
  type ServiceName,
  type ServiceRoute,
} from './route.js';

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
class ServiceClient {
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

  /** Asks whether the service is ready. */
  async check(): Promise<void> {
    const { status } = await this.#send('/readyz', { method: 'GET', headers: {} });
    if (status === 200) return;
    const cause = `The ${this.name} at ${this.#base} (${this.#flag}) can't serve this gate`;
    throw new AcleError('unreachable', `${cause} (HTTP ${status}). See its log.`);
  }

  async #post(path: string, body: string): Promise<{ status: number; answer: Json }> {
    const { key, serviceKeys, clock } = this.access;
    await serviceKeys.refresh();
    const audience = serviceKeys.all.map(({ id }) => id);
    const authorization = signCall({ audience, path, body }, key, clock());
    const headers = { authorization, 'content-type': 'application/json' };
    return this.#send(path, { method: 'POST', headers, body });
  }

  async #send(
    path: string,
    request: Pick<HttpRequest, 'method' | 'headers' | 'body'>,
  ): Promise<{ status: number; answer: Json }> {
    const { timeoutMs = TIMEOUT_MS } = this.access;
    try {
      const response = await this.#http.send({
        url: new URL(this.#base + path),
        ...request,
        signal: AbortSignal.timeout(timeoutMs),
      });
      return { status: response.status, answer: tryParseJson(response.body) ?? null };
    } catch (error) {
      if (!(error instanceof HttpFailure)) throw error;
      const { reason } = error;
      const advice =
        tlsAdvice(reason, '--service-ca') ??
        error.advice ??
        `Check ${this.#flag} and that it is running.`;
      const cause = `Can't reach the ${this.name} at ${this.#base}: ${printable(reason)}.`;
      throw new AcleError('unreachable', `${cause} ${advice}`);
    }
  }
}

/** What a gate needs from its home to call a service. `ca` is the path of a PEM file. */
export async function accessTo(
  home: Home,
  role: 'verifier' | 'issuer',
  { url, ca }: { readonly url: string; readonly ca?: string },
  clock: Clock,
): Promise<ServiceAccess> {
  secureUrl(url, `--${role}`);
  const certificates = ca === undefined ? undefined : await readCertificates(ca, '--service-ca');
  return {
    url,
    authorities: certificates?.map(String),
    key: await homeKey(home, 'gate'),
    serviceKeys: await PinnedKeys.open(home, role, clock),
    clock,
  };
}

/** `acle issuer serve`, from the gate's side. Admission checks the lease's signature. */
export class RemoteIssuer implements Issuer {
  readonly #client: ServiceClient;

  constructor(access: ServiceAccess) {
    this.#client = new ServiceClient('Issuer', access);
  }

  async issue(application: Application): Promise<string> {
    return (await this.#client.call(ISSUE, application)).lease;
  }

  check(): Promise<void> {
    return this.#client.check();
  }
}

/** `acle verifier serve`, from the gate's side. Whoever uses an appraisal checks its signature. */
export class RemoteVerifier implements Verifier {
  readonly #client: ServiceClient;

  constructor(access: ServiceAccess) {
    this.#client = new ServiceClient('Verifier', access);
  }

  async challenge(): Promise<string> {
    return (await this.#client.call(CHALLENGE, {})).nonce;
  }

  async appraise(evidence: Evidence): Promise<string> {
    return (await this.#client.call(APPRAISE, evidence)).appraisal;
  }

  /** Gives the id under which the Verifier's operator can approve the TPM. */
  async enrol(tpm: TpmAttester): Promise<string> {
    const keys = await tpm.requestEnrolment();
    const { session, challenge } = await this.#client.call(BEGIN_ENROLMENT, keys);
    const answer = await tpm.answerEnrolment(challenge);
    return (await this.#client.call(FINISH_ENROLMENT, { session, answer })).request;
  }
}
