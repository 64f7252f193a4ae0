import { Args, Flags } from '@oclif/core';

import { AcleError } from '../../core/errors/errors.js';
import { MAX_REASON_LENGTH, type Notice } from '../../core/manifest/notice.js';
import { describeRelease, revocations, splitRelease } from '../../core/manifest/reference.js';
import { RegistryClient } from '../../core/registry/client.js';
import { withdraw } from '../../core/registry/withdraw.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../command.js';
import { print, withProgress } from '../output.js';
import { credentialFlags, credentialsFrom, requiredRegistry } from './registry.js';
import { attestFrom, signingFlags } from './signing.js';

/** `registry deprecate` and `registry revoke`, which differ only in the status that they set. */
export abstract class WithdrawCommand extends AcleCommand {
  static override args = { release: Args.string({ description: 'NAME@VERSION', required: true }) };
  static override flags = {
    reason: Flags.string({ description: 'Why, for operators to read.', required: true }),
    registry: requiredRegistry,
    ...signingFlags,
    ...credentialFlags,
  };

  protected abstract readonly status: Notice['status'];

  async run(): Promise<void> {
    const { args, flags } = await this.parse(WithdrawCommand);
    const [release, { reason }, { status }] = [splitRelease(args.release), flags, this];
    if (!release || release.version === 'latest') {
      throw new AcleError('usage', 'Name one exact version, as in com.example/files@1.2.0.');
    }
    if (reason.trim() === '' || reason.length > MAX_REASON_LENGTH) {
      throw new AcleError('usage', `Give a --reason of 1 to ${MAX_REASON_LENGTH} characters.`);
    }
    const [attest, credentials] = [await attestFrom(flags), await credentialsFrom(flags)];
    const { digest, signed } = await withProgress('Telling the registry', () =>
      withdraw(new RegistryClient(flags.registry), {
        release,
        status,
        reason,
        attest,
        credentials,
      }),
    );
    // The author's own gates need no acceptance, so they poll no registry.
    if (signed && status === 'revoked')
      await revocations.put(await Home.open(), digest, { reason });
    this.report({ ...release, digest, status, signed }, () => {
      const how = signed ? 'a signed notice' : "the registry's status; it holds no signed notices";
      print(`${describeRelease(release)} is ${status}, by ${how}.`);
    });
  }
}
