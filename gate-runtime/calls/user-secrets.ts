import { CompactEncrypt } from 'jose/jwe/compact/encrypt';
import { compactDecrypt } from 'jose/jwe/compact/decrypt';

import { AcleError } from '../../src/core/errors/errors.js';
import type { Principal } from '../../src/core/identity/access-token.js';
import { digestJson } from '../../src/core/json/digest.js';
import { objectOf, stringsOf, textOf } from '../../src/core/json/json.js';
import { tryParseJson } from '../../src/core/json/parse-json.js';
import type { Instance } from '../instances/instance.js';

/** Sealed texts by id: files of the home, or a fleet's Redis. */
export interface SealedStore {
  get(id: string): Promise<string | undefined>;
  put(id: string, sealed: string | undefined): Promise<void>;
}

export interface UserSecretOptions {
  readonly url: string;
  /** The server's name in the configuration, and in its manifest. */
  readonly server: readonly [string, string];
  /** By the name of each secret, the endpoints that the manifest sends it to. */
  readonly endpoints: ReadonlyMap<string, readonly string[]>;
  readonly store: SealedStore;
  readonly key: Uint8Array;
  /** @throws if no header could carry the value */
  readonly check: (name: string, value: string) => void;
}

/** The secrets of one server that are each caller's own. */
export class UserSecrets {
  constructor(private readonly options: UserSecretOptions) {}

  endpointsOf(name: string): readonly string[] | undefined {
    return this.options.endpoints.get(name);
  }

  /** With no value, it is removed. */
  async set(principal: Principal, name: string, value: string | undefined): Promise<void> {
    const { store, key, check } = this.options;
    const id = this.#idOf(principal, name);
    if (value === undefined) return store.put(id, undefined);
    check(name, value);
    const bound = JSON.stringify({ format: 1, id, endpoints: this.endpointsOf(name), value });
    await store.put(
      id,
      await new CompactEncrypt(Buffer.from(bound))
        .setProtectedHeader({ alg: 'dir', enc: 'A256GCM' })
        .encrypt(key),
    );
  }

  /** Gives what puts a caller's values into that caller's instance. @throws if one is missing */
  async of(principal: Principal): Promise<(instance: Pick<Instance, 'secrets'>) => void> {
    const values = new Map<string, string>();
    for (const name of this.options.endpoints.keys())
      values.set(name, await this.#read(principal, name));
    return ({ secrets }) => {
      for (const secret of secrets) secret.value = values.get(secret.name) ?? secret.value;
    };
  }

  async #read(principal: Principal, name: string): Promise<string> {
    const { store, key, url } = this.options;
    const refuse = (code: 'credential_required' | 'credential_invalid', cause: string): AcleError =>
      new AcleError(code, `${cause} Store it with "acle secret set ${name} --gate ${url}".`, {
        secret: name,
        ran: false,
      });
    const id = this.#idOf(principal, name);
    const sealed = await store.get(id);
    if (sealed === undefined)
      throw refuse('credential_required', `This server needs your own ${name}.`);
    const opened = await compactDecrypt(sealed, key).catch(() => undefined);
    const bound = objectOf(opened && tryParseJson(Buffer.from(opened.plaintext)));
    const value = textOf(bound, 'value');
    if (bound['format'] !== 1 || bound['id'] !== id || value === undefined) {
      throw refuse(
        'credential_invalid',
        `What is stored as your ${name} is not yours, or not this gate's.`,
      );
    }
    const added =
      this.endpointsOf(name)?.filter((it) => !stringsOf(bound['endpoints']).includes(it)) ?? [];
    if (added.length === 0) return value;
    throw refuse('credential_required', `Your ${name} would now also go to ${added.join(', ')}.`);
  }

  #idOf({ id }: Principal, name: string): string {
    return digestJson([id, this.options.server, name]);
  }
}
