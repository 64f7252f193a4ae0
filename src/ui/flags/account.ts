import { Args, Flags } from '@oclif/core';

import { parseGateUrl } from '../../core/host/connection.js';
import type { GateAccount } from '../../core/host/gate-request.js';
import { tokensFor } from '../../core/host/open.js';
import { Home } from '../../core/storage/home.js';
import { gateUrlFlag, type HostFlags, identityIn, tokenFlags, tokenIn } from './host.js';
import { proxyFlag } from './proxy.js';

export const secretArgs = {
  name: Args.string({
    required: true,
    ignoreStdin: true,
    description: "The secret's name in the manifest.",
  }),
};

export const accountFlags = {
  gate: Flags.string({ ...gateUrlFlag, required: true }),
  ...tokenFlags,
  ...proxyFlag,
};

export async function accountIn(flags: HostFlags & { gate: string }): Promise<GateAccount> {
  const [url, home] = [parseGateUrl(flags.gate), await Home.open()];
  return {
    url,
    home,
    tokens: await tokensFor({ token: tokenIn(flags), identity: identityIn(flags), url, home }),
  };
}
