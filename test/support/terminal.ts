import { execa } from 'execa';

import { BIN, type Deployment, until } from './deployment.js';

let count = 0;

/** The built CLI in a real terminal: a tmux server of its own. The caller closes it. */
export async function terminal(
  at: Pick<Deployment, 'path' | 'home' | 'folder'>,
  args: string[],
  columns = 80,
  rows = 24,
  variables: Record<string, string> = {},
) {
  const socket = ['-u', '-S', at.path(`tmux-${(count += 1)}`), '-f', '/dev/null'];
  const env = { ACLE_HOME: at.home, CI: 'false', LANG: 'C.UTF-8', TMUX: '', ...variables };
  const tmux = async (...words: string[]) =>
    (await execa('tmux', [...socket, ...words], { cwd: at.folder, env })).stdout;
  const command = ['sh', '-c', '"$@"; echo "exit status $?"; exec cat', '-', process.execPath, BIN];
  const size = ['-x', String(columns), '-y', String(rows)];
  await tmux('new-session', '-d', ...size, ...command, ...args);
  const screen = () => tmux('capture-pane', '-p');
  return {
    screen,
    keys: (...keys: string[]) => tmux('send-keys', ...keys),
    title: () => tmux('display-message', '-p', '#{pane_title}'),
    resize: (width: number) => tmux('resize-window', '-x', String(width)),
    /** Gives the screen once it shows this. */
    async shows(pattern: RegExp) {
      let last = '';
      await until(async () => pattern.test((last = await screen()))).catch(() => {
        throw new Error(`The screen never showed ${pattern}:\n${last}`);
      });
      return last;
    },
    close: () => tmux('kill-server'),
  };
}
