import { type Need, wordsOf } from '../../core/errors/need.js';
import { isAnyHost } from '../../core/manifest/permissions.js';
import { splitEndpoint } from '../../core/manifest/endpoint.js';
import { follow } from '../../core/platform/paths.js';
import { quote, shellWord } from '../../core/text/text.js';
import { isLocal } from './endpoints.js';
import { holdsCredentials } from './path-needs.js';
import { pairOf } from './route.js';

/** What follows "may", or "was not allowed to". */
export function describeNeed({ flag, value }: Need): string {
  switch (flag) {
    case '--read':
      return `read ${quote(value, 400)}`;
    case '--write':
      return `read and write ${quote(value, 400)}`;
    case '--endpoint':
      return isAnyHost(value)
        ? `contact all public hosts on port ${splitEndpoint(value).port}`
        : `contact ${value}`;
    case '--resolve':
      return `reach ${pairOf(value)[0]} at the private address ${pairOf(value)[1]}`;
    case '--listen':
      return `take connections from this machine on port ${value}`;
    case '--unix-sockets':
      return 'use unix sockets';
  }
}

/** What a person should know before saying yes, in sentences. */
export function risksOf({ flag, value }: Need): string[] {
  switch (flag) {
    case '--read':
    case '--write': {
      const { real } = follow(value);
      return [
        ...(real === value ? [] : [`That leads to ${quote(real, 400)}.`]),
        ...(holdsCredentials(value) ? ['That path usually holds credentials.'] : []),
      ];
    }
    case '--endpoint':
      if (isAnyHost(value))
        return ['It could then send whatever it is given or can read to anyone.'];
      return isLocal(value) ? ['That is a local service, which may trust whoever reaches it.'] : [];
    case '--resolve':
      return [];
    case '--listen':
      return ["A browser's redirect after a login can't arrive otherwise."];
    case '--unix-sockets':
      return [
        "A browser needs its own, but this kernel can't keep them apart from other programs'.",
        "It could then use any socket in its folders, such as Docker's or an SSH agent's, and so leave the sandbox.",
      ];
  }
}

/** The kernel tells nobody of a call that seccomp refused, so only a failure's words show this need. */
export function lacksSocket(failure = ''): Need[] {
  const signs =
    /EAFNOSUPPORT|address family|unix socket|socket\(\)|singleton|browser|chrom(e|ium)|target closed/i;
  return signs.test(failure) ? [{ flag: '--unix-sockets', value: 'all' }] : [];
}

export function reviewCommand(server: string): string {
  return `acle wrap --server ${shellWord(server)} --review`;
}

export function grantCommand(server: string, needs: readonly Need[]): string {
  return [`acle wrap --server ${shellWord(server)}`, ...needs.map(wordsOf)].join(' ');
}
