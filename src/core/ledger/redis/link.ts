import { hash } from 'node:crypto';
import { once } from 'node:events';

import { Cluster, type Redis } from 'ioredis';

import { AcleError, messageOf } from '../../errors/errors.js';
import type { Log } from '../../errors/log.js';
import { plainReason, tlsAdvice } from '../../http/failure.js';
import { printable } from '../../text/text.js';
import type { RedisAddress } from './address.js';
import { clientFor } from './client.js';
import { loadTls, tlsFault, type TlsFor } from './tls.js';

export interface Script {
  readonly source: string;
  readonly sha: string;
  /** Whether its effect must reach Redis's replicas before it counts. */
  readonly durable: boolean;
}

export function script(source: string, durable: boolean): Script {
  return { source, sha: hash('sha1', source, 'hex'), durable };
}

/** The connection to Redis. It never queues or resends, so a call is denied while Redis is away. */
export class Link {
  readonly #client: Redis | Cluster;
  #slot = 0;
  #lastError: unknown;
  #down = false;

  private constructor(
    private readonly address: RedisAddress,
    private readonly log: Log,
    tlsFor: TlsFor | undefined,
  ) {
    this.#client = clientFor(address, tlsFor);
    this.#client.on('error', (error: unknown) => (this.#lastError = error));
    this.#client.on('ready', () => (this.#lastError = undefined));
  }

  /** `tag` is the hash tag of every key that will be used. */
  static async open(address: RedisAddress, tag: string, log: Log): Promise<Link> {
    const tlsFor = address.tls ? await loadTls(address) : undefined;
    const link = new Link(address, log, tlsFor);
    const client = link.#client;
    try {
      await once(client, 'ready', { signal: AbortSignal.timeout(3 * address.timeoutMs) });
      if (client instanceof Cluster) link.#slot = await client.cluster('KEYSLOT', tag);
      return link;
    } catch (error) {
      link.close();
      const fault = tlsFor && (await tlsFault(address, tlsFor));
      const reason = link.#reason(fault ?? error);
      const cause = `Can't reach the ledger at ${address.shown}: ${reason}.`;
      throw new AcleError('unreachable', `${cause} ${adviceOn(reason, address)}`);
    }
  }

  /** @throws `unreachable`, in which case the script may or may not have run */
  async run(script: Script, keys: readonly string[], input: string): Promise<unknown> {
    try {
      const reply = await this.#send(script, 'evalsha', keys, input).catch((error: unknown) => {
        if (!messageOf(error).startsWith('NOSCRIPT')) throw error;
        return this.#send(script, 'eval', keys, input);
      });
      if (this.#down) this.log.info(`The ledger at ${this.address.shown} answers again.`);
      this.#down = false;
      return reply;
    } catch (error) {
      if (this.#client instanceof Cluster) this.#client.refreshSlotsCache();
      const reason = this.#reason(error).replace(/\.? script: .*/, '');
      const cause = `The ledger at ${this.address.shown} is unavailable: ${reason}.`;
      const until = reason.startsWith('OOM') ? 'it has room. Raise its maxmemory' : 'it is back';
      const message = `${cause} Calls that need it are denied until ${until}.`;
      if (!this.#down) this.log.warn(message);
      this.#down = true;
      throw new AcleError('unreachable', message);
    }
  }

  close(): void {
    this.#client.disconnect();
  }

  /** WAIT speaks only for its own connection, so it goes out together with the script. */
  async #send(
    { source, sha, durable }: Script,
    how: 'eval' | 'evalsha',
    keys: readonly string[],
    input: string,
  ): Promise<unknown> {
    const { wait, timeoutMs } = this.address;
    const primary = this.#primary();
    const [reply, copies] = await Promise.all([
      primary.call(how, how === 'eval' ? source : sha, keys.length, ...keys, input),
      durable && wait > 0 ? primary.wait(wait, Math.ceil(timeoutMs / 2)) : wait,
    ]);
    if (copies < wait) throw new Error(`only ${copies} of ${wait} Redis replicas have the write`);
    return reply;
  }

  #primary(): Redis {
    const client = this.#client;
    if (!(client instanceof Cluster)) return client;
    const owner = client.slots[this.#slot]?.[0];
    const node = client
      .nodes('master')
      .find(({ options }) => `${options.host ?? ''}:${options.port ?? ''}` === owner);
    if (node === undefined) throw new Error("no node of the cluster serves the ledger's slot");
    return node;
  }

  /** Only the words are kept: the client's errors carry the command, which may be AUTH. */
  #reason(error: unknown): string {
    const offline = /^(Stream isn't writeable|Connection is closed|Reached the max retries)/;
    let words = messageOf(error);
    if (offline.test(words) || (error instanceof Error && error.name === 'AbortError')) {
      words = messageOf(this.#lastError ?? '');
    }
    for (const secret of [this.address.password, this.address.sentinelPassword]) {
      if (secret) words = words.replaceAll(secret, '…');
    }
    return (
      printable(plainReason(words).slice(0, 200)).replace(/\.$/, '') || 'there is no connection'
    );
  }
}

function adviceOn(reason: string, { tls }: RedisAddress): string {
  if (/WRONGPASS|NOAUTH|NOPERM/.test(reason)) {
    const user = "A Sentinel's user is ACLE_SENTINEL_USERNAME.";
    return `Check the password in ACLE_LEDGER_PASSWORD, ACLE_SENTINEL_PASSWORD or the URL. ${user}`;
  }
  const advice = tlsAdvice(reason, "the URL's ?ca=FILE");
  if (advice?.includes('client certificate'))
    return `${advice} Add ?cert=FILE&key=FILE to the URL.`;
  if (advice?.includes('another name')) return `${advice} Give it as ?servername=NAME.`;
  const scheme = tls ? 'speaks TLS there' : "doesn't need rediss://";
  return advice ?? `Check --ledger, and that Redis is running and ${scheme}.`;
}
