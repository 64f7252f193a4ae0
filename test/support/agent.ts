import { randomUUID } from 'node:crypto';

import { AcleError } from '../../src/core/errors/errors.js';
import { silentLog } from '../../src/core/errors/log.js';
import type { Host } from '../../src/core/host/host.js';
import { openHost } from '../../src/core/host/open.js';
import { type Grant, mintToken } from '../../src/core/identity/authority.js';
import { homeKey, type SigningKey } from '../../src/core/identity/keys.js';
import { makeProof } from '../../src/core/identity/proof.js';
import type { JsonObject } from '../../src/core/json/json.js';
import { ownRequest } from '../../src/core/mcp/acle-meta.js';
import { Exchange } from '../../src/core/mcp/conversation.js';
import type { Home } from '../../src/core/storage/home.js';

const REVISION = '2025-11-25';

export interface ByHand {
  lease?: string;
  token?: string;
  /** The key that makes the proof, or `null` for no proof. */
  key?: SigningKey | null;
  /** More members for the request's params. */
  params?: JsonObject;
}

/** `ok` or a denial's code, and what came with it. */
export interface Outcome {
  code: string;
  message?: string;
  ran?: unknown;
  result?: JsonObject;
}

/** A caller with a valid token and key, who calls through the real Host or writes requests by hand. */
export class Agent {
  private constructor(
    readonly url: string,
    readonly host: Host,
    readonly token: string,
    readonly key: SigningKey,
  ) {}

  static async open(url: string, home: Home, grant: Partial<Grant> = {}, policy?: string) {
    const granted = { audience: url, subject: 'local', lifetimeSeconds: 3600, ...grant };
    const token = mintToken(granted, await homeKey(home, 'authority'), Date.now());
    const host = await openHost({ url: new URL(url), home, log: silentLog, token, policy });
    return new Agent(url, host, token, await homeKey(home, 'host'));
  }

  caller(exchange = new Exchange(() => undefined)) {
    return { link: this.host.link(REVISION), exchange };
  }

  async lease(name: string, args: JsonObject) {
    return (await this.host.lease({ name, arguments: args }, this.caller())).jws;
  }

  /** As `acle invoke` does it. */
  call(name: string, args: JsonObject): Promise<Outcome> {
    return outcomeOf(async () => {
      const request = ownRequest('tools/call', { name, arguments: args });
      return (await this.host.call(request, this.caller())).answer.result;
    });
  }

  /** The bytes of one `tools/call`, to send as they are or to alter first. */
  write(name: string, args: JsonObject, how: ByHand = {}) {
    const { lease, token = this.token, key = this.key } = how;
    const _meta = lease === undefined ? undefined : { 'acle/lease': lease };
    const params = { name, arguments: args, _meta, ...how.params };
    const body = JSON.stringify({ jsonrpc: '2.0', id: randomUUID(), method: 'tools/call', params });
    const subject = { method: 'POST', url: this.url, token, lease, body };
    const headers = {
      'content-type': 'application/json',
      accept: 'application/json, text/event-stream',
      'mcp-protocol-version': REVISION,
      authorization: `Bearer ${token}`,
      ...(key && { dpop: makeProof(subject, key, Date.now()) }),
    };
    return { headers, body };
  }

  async send(request: ReturnType<Agent['write']>): Promise<Outcome> {
    const text = await (await fetch(this.url, { method: 'POST', ...request })).text();
    const last = [...text.matchAll(/^data: (.+)$/gm)].at(-1)?.[1] ?? text;
    const { result, error } = JSON.parse(last);
    return error
      ? { code: 'error', ...error.data, message: error.message }
      : { code: 'ok', result };
  }

  present(name: string, args: JsonObject, how?: ByHand) {
    return this.send(this.write(name, args, how));
  }
}

export async function outcomeOf(work: () => Promise<JsonObject | undefined>): Promise<Outcome> {
  try {
    return { code: 'ok', result: await work() };
  } catch (error) {
    if (!(error instanceof AcleError)) throw error;
    return { code: error.code, message: error.message, ran: error.details['ran'] };
  }
}
