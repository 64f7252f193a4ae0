import { hostname, userInfo } from 'node:os';

import { Flags } from '@oclif/core';

export const ledgerFlags = {
  ledger: Flags.string({ description: "The fleet's ledger.", helpValue: 'URL', required: true }),
};

/** Who is running this command, for the record. */
export function operator(): string {
  try {
    return `${userInfo().username}@${hostname()}`;
  } catch {
    // A container's user often has no name.
    return `uid ${String(process.getuid?.())}@${hostname()}`;
  }
}
