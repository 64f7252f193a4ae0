import { readFileSync, renameSync, rmSync, utimesSync, writeFileSync } from 'node:fs';

import { describe, expect, test } from 'vitest';

import { keySet } from '../../../src/core/identity/jws.js';
import { generateKey, homeKey, rotateKey } from '../../../src/core/identity/keys.js';
import { digestBytes } from '../../../src/core/json/digest.js';
import { auditLog } from '../../support/audit.js';

async function written(calls = 3, options = {}) {
  const log = await auditLog();
  const chain = await log.open(options);
  const places = Array.from({ length: calls }, (_, n) => {
    chain.append('intent', { call: `c${n}`, subject: 'ana' });
    return { ...chain.append('outcome', { call: `c${n}`, outcome: 'ok' }), source: 'The receipt' };
  });
  await chain.close();
  return { ...log, places, id: chain.id };
}

/** What someone without the key can do: make every `seq` and `prev` fit again. */
function relink(lines: string[]) {
  let prev: string | undefined;
  return lines.map((line, seq) => {
    const fitted = JSON.stringify({ ...JSON.parse(line), seq, prev });
    prev = digestBytes(fitted);
    return fitted;
  });
}
const renamed = (lines: string[]) => lines.with(4, lines[4].replace('ana', 'bo'));
const unsigned = (lines: string[]) => lines.filter((line) => !line.includes('"checkpoint"'));

test('an untouched log verifies', async () => {
  const log = await written();
  await log.edit(relink);
  const clean = { chains: 1, entries: 9, unsigned: 0, unknown: 0, faults: [], notes: [] };
  expect(await log.verify({ witnesses: log.places })).toEqual(clean);
});

test.each<[string, (lines: string[]) => string[], RegExp]>([
  ['an edit', renamed, /:6: Entry 5 does not follow/],
  ['a removal', (lines) => lines.toSpliced(4, 1), /:5: Entry 5 stands where 4 should/],
  ['a removed start', (lines) => lines.slice(2), /2 entries before this one were removed/],
  ['a swap', (lines) => lines.with(3, lines[4]).with(4, lines[3]), /reordered/],
  ['a line of other text', (lines) => lines.with(4, 'null'), /not an audit entry/],
  ['an edit with new digests', (lines) => relink(renamed(lines)), /signed for other entries/],
  ['stripped checkpoints', (lines) => relink(unsigned(lines)), /checkpoint is due/],
  ['an entry after the end', (lines) => relink([...lines, lines[2]]), /added after/],
  ['a cut tail', (lines) => lines.slice(0, 4), /tail was cut/],
  ['an emptied file', () => [], /tail was cut/],
])('finds %s', async (_name, change, words) => {
  const log = await written();
  await log.edit(change);
  expect((await log.verify()).faults).toEqual([expect.stringMatching(words)]);
});

test('finds a changed byte anywhere', async () => {
  const log = await written(1);
  const [path] = await log.segments();
  const bytes = readFileSync(path);
  for (let at = bytes.length - 1; at >= 0; at -= 7) {
    writeFileSync(path, bytes.with(at, bytes[at] ^ 1));
    expect((await log.verify()).faults, `byte ${at}`).toHaveLength(1);
  }
});

test("finds another key's chain, and a chain under another's name", async () => {
  const log = await written();
  const keys = keySet(await generateKey());
  expect((await log.verify({ keys })).faults[0]).toContain('not trusted');
  const [path] = await log.segments();
  renameSync(path, path.replace(/Z-[0-9a-f]{8}/, 'Z-00000000'));
  expect((await log.verify()).faults[0]).toContain('not the start of this chain');
});

test('a long run of entries must have its checkpoints', async () => {
  const log = await written(600);
  expect((await log.verify()).faults).toEqual([]);
  await log.edit((lines) => relink([...lines.slice(0, 2), ...unsigned(lines.slice(2))]));
  expect((await log.verify({ partial: true })).faults[0]).toMatch(/:1003: A checkpoint is due/);
});

describe('a log that was made to look crashed', () => {
  test.each<[string, (lines: string[]) => string[], RegExp]>([
    ['cut', (lines) => lines.slice(0, 6), /receipt names entry 7, .* tail was cut/],
    ['rewritten', (lines) => relink(renamed(lines.slice(0, 8))), /names another entry 7/],
  ])('and %s is found by a receipt alone', async (_name, change, words) => {
    const log = await written();
    await log.edit(change);
    writeFileSync(`${log.folder}/open/${log.id}`, '');
    const alone = await log.verify();
    expect([alone.faults, alone.unsigned > 0]).toEqual([[], true]);
    expect((await log.verify({ witnesses: [log.places[2]] })).faults[0]).toMatch(words);
  });
});

describe('the entries after the last checkpoint of a crashed gate', () => {
  async function crashed(change: (lines: string[]) => string[]) {
    const log = await written();
    await log.edit((lines) => relink(change(lines.slice(0, -1))));
    writeFileSync(`${log.folder}/open/${log.id}`, '');
    utimesSync(`${log.folder}/open/${log.id}`, 0, 0);
    return { ...log, recover: async () => (await log.open()).close() };
  }
  const withoutMacs = (lines: string[]) => lines.map((line) => line.replace(/,"mac":"[^"]*"/, ''));

  test('verify with the private key, and with the public one after the next start', async () => {
    const log = await crashed((lines) => lines);
    expect(await log.verify()).toMatchObject({ faults: [], unsigned: 6 });
    expect(await log.verify({ gateKey: log.key })).toMatchObject({ faults: [], unsigned: 0 });
    await log.recover();
    expect(await log.verify()).toMatchObject({ faults: [], unsigned: 0 });
  });

  test.each<[string, (lines: string[]) => string[]]>([
    ['edited', renamed],
    ['thinned out', (lines) => lines.toSpliced(2, 2)],
    ['added to', (lines) => [...lines, lines[2]]],
    [
      'edited and stripped of MACs',
      (lines) => [...lines.slice(0, 2), ...withoutMacs(renamed(lines).slice(2))],
    ],
  ])('are a fault if %s, before and after the next start', async (_name, change) => {
    const [log, forged] = [await crashed(change), [expect.stringContaining('did not write')]];
    expect((await log.verify({ gateKey: log.key })).faults).toEqual(forged);
    await log.recover();
    expect((await log.verify()).faults).toEqual(forged);
  });

  test('stay unverified, and no fault, once their key is gone', async () => {
    const log = await crashed((lines) => lines);
    await rotateKey(log.home, 'gate', 'routine');
    await log.recover();
    const gateKey = await homeKey(log.home, 'gate');
    const report = await log.verify({ keys: keySet(log.key, gateKey), gateKey });
    expect(report).toMatchObject({ faults: [], unsigned: 6 });
  });
});

test('a receipt finds a deleted chain', async () => {
  const log = await written();
  rmSync((await log.segments())[0]);
  expect((await log.verify({ witnesses: log.places })).faults[0]).toContain('not in this log');
});

test('rotation keeps one chain, from which only the oldest files may be archived', async () => {
  const log = await written(20, { segmentBytes: 2000 });
  const files = await log.segments();
  expect(files.length).toBeGreaterThan(4);
  expect(await log.verify({ witnesses: log.places })).toMatchObject({ chains: 1, faults: [] });
  expect(await log.rows({ outcome: 'ok', subject: 'ana' })).toHaveLength(20);
  rmSync(files[0]);
  expect((await log.verify()).faults[0]).toContain('pass --partial');
  expect((await log.verify({ partial: true })).faults).toEqual([]);
  const archived = await log.verify({ partial: true, witnesses: [log.places[0]] });
  expect(archived.faults[0]).toContain('not in this log');
  rmSync(files[2]);
  expect((await log.verify({ partial: true })).faults[0]).toContain('removed');
});
