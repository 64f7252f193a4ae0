import { afterEach, describe, expect, it, vi } from 'vitest';

import { refuseDataInNpxCache } from '../../../src/authoring/wrap/data-beside-code.js';
import { Site } from '../../support/workloads.js';

afterEach(() => vi.unstubAllEnvs());

const CACHED = '.npm/_npx/0123/node_modules/fx';
const WORKLOAD = {
  files: ['package.json', 'server.js'],
  package: { registry: 'npm', name: 'fx', version: '1.0.0' },
};

/** A stand-in for npx's cache, in which one version of the package has a file beside its code. */
function checkWith(version: string, file: string, variables: string[] = []) {
  const site = new Site({
    [`${CACHED}/package.json`]: { name: 'fx', version },
    [`${CACHED}/server.js`]: "open('kept.json'); open('kept.db');",
    [`${CACHED}/${file}`]: '',
  });
  vi.stubEnv('HOME', site.cwd);
  const env = new Map(variables.map((name) => [name, { value: '/elsewhere' }]));
  return () => refuseDataInNpxCache({ command: [], env }, WORKLOAD);
}

describe("data in npx's cache", () => {
  it.each([
    ['1.0.0', 'kept.json'],
    ['0.9.0', 'kept.db'],
  ])('stops the wrapping if %s left %s', (version, file) => {
    expect(checkWith(version, file)).toThrow(`${CACHED}/${file}`);
  });

  it('is not a file that the code never names, or that another version may ship', () => {
    expect(checkWith('1.0.0', 'other.db')).not.toThrow();
    expect(checkWith('0.9.0', 'kept.json')).not.toThrow();
  });

  it('is passed over once the entry names a place for it', () => {
    expect(checkWith('1.0.0', 'kept.json', ['MEMORY_FILE_PATH'])).not.toThrow();
  });
});
