import { afterAll } from 'vitest';

import type { Grant } from '../../src/core/identity/authority.js';
import { Home } from '../../src/core/storage/home.js';
import { Agent } from './agent.js';
import type { User } from './cli.js';

const stops: (() => unknown)[] = [];
afterAll(() => Promise.all(stops.map((stop) => stop())));

/** Runs `acle gate serve` until the test file ends. */
export async function serve(user: User, args: string[]) {
  const child = user.run(['gate', 'serve', ...args]);
  const agents: Agent[] = [];
  const stop = async (signal: NodeJS.Signals = 'SIGTERM') => {
    await Promise.all(agents.splice(0).map(({ host }) => host.close()));
    child.kill(signal);
    return child;
  };
  stops.push(stop);
  const url = await new Promise<string>((resolve, reject) => {
    child.stdout.once('data', (line) => resolve(`${line}`.trim()));
    void child.then(({ stderr }) => reject(new Error(`The gate did not start:\n${stderr}`)));
  });
  async function agent(grant?: Partial<Grant>, hostPolicy?: string) {
    agents.push(await Agent.open(url, await Home.open(user.home), grant, hostPolicy));
    return agents.at(-1)!;
  }
  /** Resolves when the gate next logs something that matches. */
  const logs = (words: RegExp) =>
    new Promise<string>((resolve) =>
      child.stderr.on('data', (text) => words.test(`${text}`) && resolve(`${text}`)),
    );
  return { url, pid: child.pid!, stop, agent, logs };
}
