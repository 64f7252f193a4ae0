import { once } from 'node:events';

import { table } from '../support/table.js';
import { GREETING, message } from './callers.js';
import { ratios, spread, targets } from './figures.js';
import { type Stage, stop } from './stage.js';

const ROUNDS = 11;

/** How long a warm gate and `acle --help` take, each beside the least that it could. */
export async function benchStart(stage: Stage) {
  async function time(command: string[], until: 'data' | 'close') {
    const start = performance.now();
    const child = stage.start(command);
    if (command === stage.server) child.stdin.write(`${message('initialize', GREETING)}\n`);
    await once(child.stdout.resume(), until);
    const ms = performance.now() - start;
    await stop(child);
    return ms;
  }
  const [server, gate, node, help]: number[][] = [[], [], [], []];
  await time(stage.gate, 'data');
  for (let round = 0; round < ROUNDS; round += 1) {
    server.push(await time(stage.server, 'data'));
    gate.push(await time(stage.gate, 'data'));
    node.push(await time([process.execPath, '-e', '0'], 'close'));
    help.push(await time(stage.help, 'close'));
  }
  const head = ['Bare server', 'Warm gate', 'node -e 0', 'acle --help'];
  return [
    table(['Start', ...head], [['ms', ...[server, gate, node, help].map(spread)]]),
    targets([
      ['Warm gate, ms after the bare server', gate.map((ms, at) => ms - server[at]), '≤', 1000],
      ['acle --help over node -e 0', ratios(help, node), '≤', 4],
    ]),
  ].join('\n\n');
}
