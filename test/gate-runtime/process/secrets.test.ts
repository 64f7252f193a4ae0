import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

import { afterEach, describe, expect, it, vi } from 'vitest';

import { loadSecrets } from '../../../gate-runtime/process/secrets.js';
import type { TargetSettings } from '../../../gate-runtime/process/settings.js';
import { placeholderOf } from '../../../gate-runtime/process/target.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import { scratch } from '../../support/cli.js';

const VALUE = 'desk-9f3Kq7Lm';
const folder = scratch();
const secrets = { DESK_KEY: { endpoints: ['api.test:443'] } };
const manifest: Manifest = {
  ...{ format: 1, name: 'com.example/desk', version: '1' },
  workload: { files: ['main.js', 'lib/key.txt'], digest: '' },
  server: { secrets, reads: ['${notes}'] },
  tools: { save: { definition: {}, risk: 'low', writes: [join(folder, 'out')] } },
};

function load(settings: TargetSettings, source = {}, given = manifest) {
  const vars = { notes: join(folder, 'notes') };
  return loadSecrets({ vars, ...settings }, given, { env: {}, sandbox: 'confined', ...source });
}

function fileAt(name: string, text = `${VALUE}\r\n`) {
  const path = join(folder, name);
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
  return path;
}

const set = (value: string) => ({ env: { DESK_KEY: value } });
const inFile = (path: string) => ({ secretFiles: { DESK_KEY: path } });
const refused = (code: string, words: string) => ({
  code,
  message: expect.toSatisfy((it: string) => it.includes(words) && !it.includes(VALUE)),
});

afterEach(() => void vi.unstubAllEnvs());

describe("a secret's value", () => {
  it("comes from a file, or else the settings, or else acle's own variable", async () => {
    vi.stubEnv('DESK_KEY', 'from acle\n');
    const given = [{ ...inFile(fileAt('key')), ...set('from --env') }, set('from --env'), {}];
    const held = (await Promise.all(given.map((it) => load(it)))).flat();
    expect(held.map(({ value }) => value)).toEqual([VALUE, 'from --env', 'from acle']);
    const placeholder = placeholderOf('DESK_KEY');
    expect(held[0]).toEqual({ ...secrets.DESK_KEY, name: 'DESK_KEY', value: VALUE, placeholder });
    expect(placeholder).toMatch(/^acle_[\da-f]{36}$/);
    expect(placeholderOf('OTHER_KEY')).not.toBe(placeholder);
  });

  it.each([6, 16_384])('may have %i characters', async (length) => {
    expect(await load(set('x'.repeat(length)))).toHaveLength(1);
  });

  it.each([
    ['is not set', 'input_unreadable', {}],
    ['is empty in', 'input_unreadable', inFile(fileAt('empty', '\n'))],
    ["Can't read the secret DESK_KEY", 'input_unreadable', inFile(join(folder, VALUE))],
    ["Can't read the secret DESK_KEY", 'input_unreadable', inFile(join(folder, VALUE.repeat(30)))],
    ['is not one line', 'input_invalid', set('x'.repeat(5))],
    ['is not one line', 'input_invalid', set('x'.repeat(16_385))],
    ['is not one line', 'input_invalid', set(`${VALUE}\nmore`)],
    ['has its name in it', 'input_invalid', inFile(fileAt('named', `export DESK_KEY=${VALUE}`))],
    ['has quotes in it', 'input_invalid', inFile(fileAt('quoted', `"${VALUE}"\n`))],
    ['Did you mean "DESK_KEY"', 'usage', { ...set(VALUE), secretFiles: { DESK_KEI: 'key' } }],
  ])('is refused with "%s" (%#)', async (words, code, settings) => {
    await expect(load(settings)).rejects.toMatchObject(refused(code, words));
  });

  it.each(['DESK_KEY', `${VALUE}==`, `"${VALUE}`])('may be %s in a file', async (value) => {
    expect(await load(inFile(fileAt('odd', value)))).toMatchObject([{ value }]);
  });

  it('is not needed by a manifest with no server section', async () => {
    expect(await load({}, {}, { ...manifest, server: undefined })).toEqual([]);
  });
});

describe('a secret that the server could get at', () => {
  symlinkSync(fileAt('notes/linked'), join(folder, 'link'));
  const system = process.platform === 'linux' ? ['/usr/share/desk-key'] : [];

  it.each(
    [
      ...['notes/key', 'out/key', 'lib/key.txt'].map((name) => fileAt(name)),
      ...[join(folder, 'link'), ...system],
    ].map((path) => [path.replace(folder, '.'), path]),
  )('is refused in %s', async (_, path) => {
    await expect(load(inFile(path))).rejects.toMatchObject(refused('usage', 'could read'));
  });

  it.each(['notes-2/key', 'my-lib/key.txt'])('is not one in %s', async (name) => {
    for (const given of [manifest, { ...manifest, workload: undefined }]) {
      expect(await load(inFile(fileAt(name)), {}, given)).toMatchObject([{ value: VALUE }]);
    }
  });

  it('is refused in its command or in another variable', async () => {
    const launch = (word: string, COPY: string) =>
      load({ ...set(VALUE), command: ['server', word] }, { env: { LEVEL: 'info', COPY } });
    expect(await launch('--quiet', 'no')).toHaveLength(1);
    await expect(launch(`--key=${VALUE}`, 'no')).rejects.toMatchObject(
      refused('usage', 'its command'),
    );
    await expect(launch('--quiet', `x${VALUE}`)).rejects.toMatchObject(
      refused('usage', 'variable COPY'),
    );
  });

  it("reaches an unconfined server only on the operator's word", async () => {
    vi.stubEnv('DESK_KEY', VALUE);
    const source = { sandbox: 'unconfined' };
    expect(await load(set(VALUE), source)).toEqual([]);
    await expect(load({}, source)).rejects.toMatchObject(
      refused('assurance_too_low', '--env DESK_KEY'),
    );
  });
});
