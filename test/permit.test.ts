import { join } from 'node:path';

import { execaSync } from 'execa';
import ts from 'typescript';
import { expect, it } from 'vitest';

import { ROOT } from './support/cli.js';

const HEAD = `import type { Instance } from './instances/instance.js';
import type { Asker, Peer } from './upstream/peer.js';
import { otherMethod, type Permit } from '../src/core/admission/permit.js';
declare const [instance, peer, asker, permit, named]: [Instance, Peer, Asker, Permit, string];`;

const COMPILES = [
  'instance.call(permit, {}, asker)',
  "instance.request('resources/read', {})",
  'instance.request(otherMethod(named), {})',
];
const DOES_NOT = [
  "instance.request('tools/call', {})",
  'instance.request(named, {})',
  "instance.notify('tools/call', {})",
  "instance.call({ tool: 'a', arguments: {} }, {}, asker)",
  'instance.peer',
  "peer.request('tools/call', {})",
  "peer.notify('tools/call', {})",
  "peer.call({ tool: 'a', arguments: {} }, {})",
];

it('code that sends tools/call without a permit does not compile', () => {
  const path = join(ROOT, 'gate-runtime', 'sample.ts');
  const lines = [...HEAD.split('\n'), ...COMPILES, ...DOES_NOT];
  const { config } = ts.readConfigFile(join(ROOT, 'tsconfig.json'), ts.sys.readFile);
  const { options } = ts.parseJsonConfigFileContent(config, ts.sys, ROOT);
  const host = ts.createCompilerHost(options);
  host.readFile = (file) => (file === path ? lines.join('\n') : ts.sys.readFile(file));
  const program = ts.createProgram([path], options, host);
  const sample = program.getSourceFile(path)!;
  const refused = program
    .getSemanticDiagnostics(sample)
    .map(({ start }) => lines[sample.getLineAndCharacterOfPosition(start!).line]);
  expect(refused).toEqual(DOES_NOT);
});

it('only admission and learning make a permit, and only instances/ makes a peer', () => {
  const holding = (pattern: string) =>
    execaSync('grep', ['-rlE', pattern, 'src', 'gate-runtime'], { cwd: ROOT })
      .stdout.split('\n')
      .sort();
  expect(holding('as (Permit|Admitted|OtherMethod)')).toEqual([
    'src/authoring/learn/learner.ts',
    'src/core/admission/admit.ts',
    'src/core/admission/permit.ts',
  ]);
  expect(holding('new Peer\\(')).toEqual([
    'gate-runtime/instances/launch-local.ts',
    'gate-runtime/instances/launch.ts',
  ]);
});
