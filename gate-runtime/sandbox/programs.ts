import { accessSync, constants } from 'node:fs';
import { delimiter, isAbsolute, join } from 'node:path';

import { AcleError } from '../../src/core/errors/errors.js';
import { follow, isWithinAny } from '../../src/core/platform/paths.js';
import { printableLines } from '../../src/core/text/text.js';

/** The Debian and Ubuntu package of each program. */
const PACKAGES = {
  bwrap: 'bubblewrap',
  ip: 'iproute2',
  nft: 'nftables',
  strace: 'strace',
  unshare: 'util-linux',
  nsenter: 'util-linux',
  prlimit: 'util-linux',
  mount: 'mount',
  perl: 'perl-base',
} as const;
export type Program = keyof typeof PACKAGES;

const SYSTEM_FOLDERS = ['/usr/bin', '/bin', '/usr/sbin', '/sbin'];

const APPARMOR_FIX = `On Ubuntu 23.10 and later, AppArmor restricts user namespaces.
To allow them to whoever runs unshare, save this as /etc/apparmor.d/acle:
  abi <abi/4.0>,
  profile acle-unshare /usr/bin/unshare flags=(unconfined) { userns, }
and run "sudo apparmor_parser -r /etc/apparmor.d/acle".
In a container, allow user namespaces. Elsewhere, check "sysctl user.max_user_namespaces".`;

export const NEEDS_LINUX = {
  why: 'it needs Linux.',
  fix: 'On macOS and Windows, everything but confinement works with --unconfined.',
};

/**
 * Finds the programs that build a sandbox. They run unconfined, so any that a server could have
 * written is passed over, and so are those that npm and npx put on PATH from packages.
 */
export class Programs {
  constructor(private readonly writable: readonly string[]) {}

  /** Looks on PATH and then in the system's folders, since sbin is off an ordinary user's PATH. */
  find(name: Program): string | undefined {
    const onPath = (process.env['PATH'] ?? '')
      .split(delimiter)
      .filter((folder) => isAbsolute(folder) && !folder.includes('/node_modules/'))
      .map((folder) => join(folder, name))
      .find((path) => isExecutable(path) && !this.#isWritable(path));
    return onPath ?? this.system(name);
  }

  need(name: Program): string {
    const path = this.find(name);
    if (path === undefined) throw unavailable(`${name} is not installed.`, installAdvice(name));
    return path;
  }

  /** The system's own copy, for a program that runs inside the sandbox. */
  needInside(name: Program): string {
    return this.system(name) ?? this.need(name);
  }

  system(name: Program): string | undefined {
    return SYSTEM_FOLDERS.map((folder) => join(folder, name)).find(isExecutable);
  }

  #isWritable(path: string): boolean {
    const { real, links } = follow(path);
    return [real, ...links].some((it) => isWithinAny(this.writable, it));
  }
}

export function installAdvice(name: Program): string {
  return `Install it; on Debian and Ubuntu, run "sudo apt-get install ${PACKAGES[name]}".`;
}

/** Explains what the sandbox's programs printed when they failed. */
export function setupFailure(stderr: string): AcleError {
  const why = printableLines(stderr.trim().slice(-1000)) || 'it ended without a word.';
  if (/Unknown option/.test(why))
    return unavailable(
      why,
      'Install bubblewrap 0.8 or later. For Ubuntu 22.04, see docs/reference/sandbox.md#least-versions.',
    );
  if (/mount proc/.test(why)) {
    return unavailable(why, 'In Docker, add "--security-opt systempaths=unconfined".');
  }
  const isDenied = /RTM_NEWADDR|[ug]id.map|unshare|namespace|Operation not permitted/.test(why);
  return unavailable(why, isDenied ? APPARMOR_FIX : 'Run "acle doctor" to try each layer.');
}

export function unavailable(why: string, fix: string): AcleError {
  const choice = 'Or pass --unconfined to run the server with no limits on files or network.';
  const message = `The sandbox can't start: ${why}\n${fix}\n${choice}`;
  return new AcleError('sandbox_unavailable', message, { why, fix });
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
