import { appendFileSync, copyFileSync, cpSync, readdirSync, readFileSync } from 'node:fs';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, it } from 'vitest';

import { Lock } from '../../../gate-runtime/workload/lock.js';
import { digestBytes } from '../../../src/core/json/digest.js';
import { ROOT } from '../../support/cli.js';
import { vectorJson } from '../../support/vectors.js';
import { failure, Site } from '../../support/workloads.js';

const COMMAND = ['node', 'one/s.js'];
const dependency = (version: string) => ({
  'one/node_modules/dep/package.json': { name: 'dep', version },
});

async function launchedOnce() {
  const site = new Site({ 'one/s.js': 'require("dep");', ...dependency('1.0.0') });
  const { declared } = await site.draft(COMMAND);
  return { site, declared, first: await site.prepare(COMMAND, declared) };
}

function onlyLock(site: Site) {
  return join(site.homeFolder, 'locks', readdirSync(join(site.homeFolder, 'locks'))[0]!);
}

describe("the operator's lock", () => {
  it('refuses a changed dependency under the same install, also after a new draft', async () => {
    const { site, declared, first } = await launchedOnce();
    site.write(dependency('1.1.0'));
    await site.draft(COMMAND);
    const refusal = failure('workload_mismatch', /dep went from 1.0.0 to 1.1.0/);
    await expect(site.prepare(COMMAND, declared)).rejects.toMatchObject(refusal);
    await expect(first.confirm()).rejects.toMatchObject(refusal);
  });

  it('refuses a file added to a dependency, and not an unrelated package', async () => {
    const { site, declared } = await launchedOnce();
    site.write({ 'one/node_modules/other/index.js': '' });
    await site.prepare(COMMAND, declared);
    site.write({ 'one/node_modules/dep/index.js': '' });
    await expect(site.prepare(COMMAND, declared)).rejects.toThrow(/dep 1.0.0 has other files/);
  });

  it('refuses a change in how the code is loaded', async () => {
    const { site, declared } = await launchedOnce();
    site.write({ 'package.json': { type: 'module' } });
    await expect(site.prepare(COMMAND, declared)).rejects.toThrow(/how the code is loaded/);
  });

  it('refuses a changed interpreter', async () => {
    const site = new Site({ 's.sh': '' });
    copyFileSync('/bin/sh', site.path('sh'));
    const { declared } = await site.draft(['./sh', 's.sh']);
    await site.prepare(['./sh', 's.sh'], declared);
    appendFileSync(site.path('sh'), '\0');
    await expect(site.prepare(['./sh', 's.sh'], declared)).rejects.toThrow(/sh .* other files/);
  });

  it('is apart for another install and for another version', async () => {
    const { site, declared, first } = await launchedOnce();
    cpSync(site.path('one'), site.path('two'), { recursive: true });
    const twin = await site.prepare(['node', 'two/s.js'], declared);
    expect(twin.runtimeDigest).toBe(first.runtimeDigest);
    site.write(dependency('1.1.0'));
    const next = await site.prepare(COMMAND, declared, '2.0.0');
    expect(next.runtimeDigest).not.toBe(first.runtimeDigest);
    await site.prepare(['node', 'two/s.js'], declared);
  });

  it.each([
    ['{"format":3}', /newer acle/],
    ['{"format":1', /damaged/],
  ])('is not replaced when it reads %s', async (text, message) => {
    const { site, declared } = await launchedOnce();
    writeFileSync(onlyLock(site), text);
    await expect(site.prepare(COMMAND, declared)).rejects.toThrow(message);
  });

  it('holds the digests that format 1 measured of the same files', async () => {
    const { files, command, workload, pins } = vectorJson('lock/measured-1.json');
    const site = new Site(files);
    await site.prepare(command, workload);
    expect(JSON.parse(readFileSync(onlyLock(site), 'utf8')).pins).toMatchObject(pins);
  });

  async function sampleLock(format: number) {
    const [site, sample] = [new Site(), join(ROOT, `test/vectors/lock/format-${format}.json`)];
    const { subject, pins } = JSON.parse(readFileSync(sample, 'utf8'));
    const lock = await Lock.of(subject, (await site.surroundings()).home);
    copyFileSync(sample, join(site.homeFolder, 'locks', '7f32974c32fd0a53907ba22483e74bb4.json'));
    return { lock, pins };
  }

  it.each([1, 2])('opens format %i', async (format) => {
    const { lock, pins } = await sampleLock(format);
    expect(await lock.compare({ ...pins, dependencies: [] })).toEqual([
      { kind: 'dependency', name: 'zod', from: '4.6.7' },
    ]);
  });

  it('adds to a lock of format 1 what that did not pin, once', async () => {
    const { lock, pins } = await sampleLock(1);
    expect(await lock.compare({ ...pins, extras: digestBytes('a') })).toEqual([]);
    const changed = { ...pins, extras: digestBytes('b') };
    expect(await lock.compare(changed)).toMatchObject([{ kind: 'extras' }]);
  });
});
