import { dirname } from 'node:path';

import { PINS, type Step } from './mounts.js';
import { HOSTNAME, USER } from './system.js';

/** On the command line, so that they hold even if the other options never arrive. */
export const ISOLATION = [
  ...['--unshare-user', '--uid', `${USER.id}`, '--gid', `${USER.id}`, '--disable-userns'],
  ...['--unshare-pid', '--unshare-ipc', '--unshare-uts', '--unshare-cgroup-try'],
  ...['--hostname', HOSTNAME, '--cap-drop', 'ALL', '--new-session', '--die-with-parent'],
  '--clearenv',
];

/** The options that build a file tree. `descriptorOf` arranges for bwrap to read some content. */
export function mountOptions(
  steps: readonly Step[],
  scratchBytes: number,
  descriptorOf: (content: string) => number,
): string[] {
  const options = steps.flatMap((step) => {
    switch (step.kind) {
      case 'read':
        return ['--ro-bind', step.source, step.at];
      case 'write':
        return ['--bind', step.source, step.at];
      case 'link':
        return ['--symlink', step.to, step.at];
      case 'file':
        return ['--ro-bind-data', `${descriptorOf(step.content)}`, step.at];
      case 'scratch':
        return ['--size', `${scratchBytes}`, '--tmpfs', step.at];
      case 'sealed':
        return ['--tmpfs', step.at];
      case 'proc':
        return ['--proc', step.at];
      case 'dev':
        return ['--dev', step.at, '--perms', '0000', '--dir', dirname(PINS), '--dir', PINS];
    }
  });
  // A writable /proc would let the server rewrite the memory of the process that reaps it.
  const sealed = steps.filter(({ kind }) => ['sealed', 'proc', 'dev'].includes(kind));
  const root = steps.some(({ at }) => at === '/') ? [] : ['/'];
  const readOnly = [...sealed.map(({ at }) => at), ...root];
  return [...options, ...readOnly.flatMap((at) => ['--remount-ro', at])];
}
