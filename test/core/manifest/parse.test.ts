import { describe, expect, test } from 'vitest';

import { formatManifest, parseManifest } from '../../../src/core/manifest/parse.js';
import { bindPaths } from '../../../src/core/manifest/paths.js';
import { sampleManifest } from '../../support/manifests.js';

const parse = (text: string, encoding?: BufferEncoding) =>
  parseManifest(Buffer.from(text, encoding), 'fx.json');
const text = (changes: object = {}) => formatManifest(sampleManifest(changes));
const workload = (file: string) => ({
  workload: { files: [file], digest: `sha256:${'0'.repeat(64)}` },
});

test.each([
  ['', /fx.json is empty/],
  ['{\n  "format": 1,\n}', /fx.json:3:1/],
  ['[]', /Expected object/],
  ['{"format":1,"format":1}', /appears twice/],
  ['{"format":3,"novel":true}', /format 3.*Upgrade acle/],
  [
    JSON.stringify({ ...JSON.parse(text({})), server: { state: true } }),
    /server.state.*"format": 2/,
  ],
  [
    text().replace('"endpoints"', '"endpoint"'),
    /fx.json:\d+:7: .*"endpoint" is unknown. Did you mean "endpoints"/,
  ],
  [text().replace('"risk"', '"rsk"'), /"rsk" is unknown. Did you mean "risk"/],
  [text({ version: undefined }), /"version" is missing/],
  [text().replace('"medium"', '"Medium"'), /one of "low", "medium", "high". Did you mean "medium"/],
  [text({ name: 'fx' }), /fx.json:3:3: .*com.example\/files/],
  [text().replace(':443', ''), /endpoints\/0: .*has no port/],
  [text().replace('"name": "convert"', '"name": "other"'), /must have the name "convert"/],
  [text({ server: { reads: ['notes'] } }), /must start with \//],
  [text({ server: { reads: ['${data}x'] } }), /must start with \//],
  [text({ server: { writes: ['${data}/../keys'] } }), /without "\.\."/],
  [text({ server: { secrets: { KEY: { endpoints: ['nowhere'] } } } }), /has no port/],
  [text({ server: { env: ['KEY=hunter2'] } }), /^(?!.*hunter2).*only a variable's name/],
  [text(workload('../index.js')), /inside the package/],
  [text(workload('/index.js')), /inside the package/],
])('refuses bad manifest %#', async (given, message) => {
  await expect(parse(given)).rejects.toMatchObject({
    code: 'manifest_invalid',
    message: expect.stringMatching(message),
  });
});

test('gives endpoints one spelling', async () => {
  const { server } = await parse(
    text({ server: { blocked: ['https://Stats.FX.test/', 'stats.fx.test:443'] } }),
  );
  expect(server?.blocked).toEqual(['stats.fx.test:443']);
});

test('writes back what it read, digits included', async () => {
  const given = text(workload('dist/index.js')).replace(
    '"type": "string"',
    '"maximum": 9007199254740993',
  );
  expect(formatManifest(await parse(given))).toBe(given);
});

test.each(['utf8', 'utf16le'] as const)(
  'reads %s with a byte order mark and CRLF',
  async (encoding) => {
    expect(await parse(`\ufeff${text().replaceAll('\n', '\r\n')}`, encoding)).toEqual(
      sampleManifest(),
    );
  },
);

describe('bindPaths', () => {
  test('binds once, so a value is never read as a pattern', () => {
    expect(bindPaths(['${a}/x/', '/etc'], new Map([['a', '/srv/${b}$&']]))).toEqual([
      '/srv/${b}$&/x',
      '/etc',
    ]);
  });

  test.each([[new Map()], [new Map([['cache', '']])]])('names the --var to add', (vars) => {
    expect(() => bindPaths(['${cache}/etc'], vars)).toThrow('--var cache=PATH');
  });
});
