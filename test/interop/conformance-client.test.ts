import { join } from 'node:path';

import { execa } from 'execa';
import { beforeAll, describe, expect, it } from 'vitest';

import { ROOT, scratch } from '../support/cli.js';
import { lacks } from '../support/programs.js';
import { condaPrograms, npmPackages } from '../support/tools.js';

const CLIENT = join(ROOT, 'test/fixtures/conformant/client.mjs');

/** Extensions that acle doesn't have. docs/reference/identity.md names them. */
const LACKING = ['auth/enterprise-managed-authorization', 'auth/wif-jwt-bearer'];

describe.skipIf(lacks('micromamba'))("the conformance suite's client authorization", () => {
  let suite: (...args: string[]) => Promise<{ exitCode?: number; all: string }>;
  beforeAll(async () => {
    const { modules } = await npmPackages('@modelcontextprotocol/conformance@0.2.0-alpha.12');
    const node = join((await condaPrograms('nodejs=24')).bin, 'node');
    const script = join(modules, '@modelcontextprotocol/conformance/dist/index.js');
    suite = (...args) =>
      execa(node, [script, ...args], { all: true, reject: false, cwd: scratch() });
  }, 900_000);

  it('passes 31 of its 33 scenarios, with no warning', { timeout: 900_000 }, async () => {
    const listed = [...(await suite('list', '--client')).all.matchAll(/- (auth\/\S+) \[(.*)\]/g)];
    expect(listed).toHaveLength(33);
    const waiting = listed.filter(([, name]) => !LACKING.includes(name));
    expect(waiting).toHaveLength(31);
    const work = async () => {
      for (let next; (next = waiting.pop());) {
        const [, name, revisions] = next;
        // The newest revision's checks are the strictest.
        const newest = revisions.split(',').at(-1)!;
        const { exitCode, all } = await suite(
          ...['client', '--scenario', name, '--timeout', '120000'],
          ...['--command', `${process.execPath} ${CLIENT}`],
          ...(newest === 'extension' ? [] : ['--spec-version', newest]),
        );
        const tally = /Passed: (\d+)\/\1, 0 failed, 0 warnings/.exec(all)?.[1];
        const isPassed = exitCode === 0 && Number(tally) > 0;
        expect.soft(isPassed, `${name}\n${all.slice(-2500)}`).toBe(true);
      }
    };
    await Promise.all([work(), work()]);
  });
});
