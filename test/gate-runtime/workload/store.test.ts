import { chmodSync, existsSync, readdirSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { statSync, utimesSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

import { describe, expect, it } from 'vitest';

import { filesIn } from '../../support/vectors.js';
import { failure, runUnconfined, Site } from '../../support/workloads.js';

const COMMAND = ['node', 's.js'];
const server = () =>
  new Site({
    's.js': 'console.log(require("dep"));',
    'node_modules/dep/index.js': 'module.exports = "one";',
  });
const copies = (site: Site) => {
  const shelf = join(site.homeFolder, 'workloads', 'copies');
  return readdirSync(shelf).map((id) => join(shelf, id));
};

describe('the private copy', () => {
  it('has read-only files of its own, in folders that their owner can empty', async () => {
    const site = server();
    const script = (await site.draft(COMMAND)).workload.unconfined.argv[1]!;
    expect(script.startsWith(site.homeFolder)).toBe(true);
    expect(statSync(script).mode & 0o222).toBe(0);
    expect(statSync(script).ino).not.toBe(statSync(site.path('s.js')).ino);
    expect(statSync(dirname(script)).mode & 0o700).toBe(0o700);
  });

  it('is made once when many ask at the same time', async () => {
    const site = server();
    const drafts = await Promise.all(Array.from({ length: 8 }, () => site.draft(COMMAND)));
    expect(new Set(drafts.map(({ workload }) => workload.unconfined.argv[1])).size).toBe(1);
    expect(copies(site)).toHaveLength(2);
    expect(readdirSync(join(site.homeFolder, 'workloads', 'drafts'))).toEqual([]);
    expect(site.warnings).toEqual([]);
  });

  it('shares its dependencies with another version of the code', async () => {
    const site = server();
    await site.draft(COMMAND);
    site.write({ 's.js': 'require("dep");' });
    await site.draft(COMMAND);
    expect(copies(site)).toHaveLength(3);
  });

  it.each([
    ['an edited file', 'dependencies/node_modules/dep/index.js'],
    ['an added file', 'node_modules/dep.js'],
  ])('is made again after %s', async (_, path) => {
    const site = server();
    const { workload } = await site.draft(COMMAND);
    const file = join(workload.unconfined.argv[1]!, '../..', path);
    if (existsSync(file)) chmodSync(file, 0o644);
    writeFileSync(file, 'module.exports = "two";');
    expect(await runUnconfined(workload)).toBe('two');
    await workload.confirm();
    expect(await runUnconfined(workload)).toBe('one');
    expect(site.warnings.join()).toMatch(/was altered/);
  });

  it('is made again after it was deleted', async () => {
    const site = server();
    const { workload } = await site.draft(COMMAND);
    rmSync(join(site.homeFolder, 'workloads'), { recursive: true });
    await workload.confirm();
    expect(await runUnconfined(workload)).toBe('one');
  });

  it.each(['', '\0{', 'null', '{"format":2,"value":[]}', '{"format":1,"value":7,"entries":[7]}'])(
    'is made again when its seal and the notes read %j',
    async (text) => {
      const site = server();
      const { declared } = await site.draft(COMMAND);
      await site.prepare(COMMAND, declared);
      const notes = filesIn(site.homeFolder, 'workloads', 'notes');
      expect(notes).not.toEqual([]);
      for (const path of [...notes, ...copies(site).map((copy) => join(copy, 'seal.json'))]) {
        writeFileSync(path, text);
      }
      expect(await runUnconfined(await site.prepare(COMMAND, declared))).toBe('one');
    },
  );

  it('is not launched once the originals would make another', async () => {
    const site = server();
    const { workload } = await site.draft(COMMAND);
    chmodSync(site.path('s.js'), 0o755);
    await expect(workload.confirm()).rejects.toMatchObject(
      failure('workload_mismatch', /Start acle again/),
    );
  });

  it('goes when it is long unused, unless a running process holds it', async () => {
    const site = server();
    await site.draft(COMMAND);
    const [held, left] = copies(site) as [string, string];
    const neverAPid = '4999999';
    renameSync(join(left, '.users', String(process.pid)), join(left, '.users', neverAPid));
    for (const copy of [held, left]) utimesSync(copy, 1, 1);
    site.write({ 'other/s.js': '' });
    await site.draft(['node', 'other/s.js']);
    expect([existsSync(held), existsSync(left)]).toEqual([true, false]);
  });

  it('is kept for good if a server wrote in it', async () => {
    const site = server();
    const { workload } = await site.draft(COMMAND);
    writeFileSync(join(workload.unconfined.argv[1]!, '../notes.txt'), 'kept');
    const altered = join(site.homeFolder, 'workloads', 'altered');
    for (const name of ['one', 'two']) {
      const aside = existsSync(altered) ? readdirSync(altered).map((it) => join(altered, it)) : [];
      for (const copy of [...copies(site), ...aside]) {
        rmSync(join(copy, '.users'), { recursive: true, force: true });
        utimesSync(copy, 1, 1);
      }
      site.write({ [`${name}/s.js`]: `// ${name}` });
      await site.draft(['node', `${name}/s.js`]);
    }
    const kept = readdirSync(altered).map((id) => join(altered, id, 'files/package/notes.txt'));
    expect(kept.map((path) => readFileSync(path, 'utf8'))).toEqual(['kept']);
  });
});

describe('the private copy of an unconfined server', () => {
  const unconfined = (files: Record<string, string | object>) =>
    Object.assign(new Site(files), { unconfined: true });
  const COUNTS = `const fs = require('fs'), file = __dirname + '/count.json';
    const count = fs.existsSync(file) ? Number(fs.readFileSync(file)) + 1 : 1;
    fs.writeFileSync(file + '.new', String(count));
    fs.renameSync(file + '.new', file);
    console.log(count);`;

  it('keeps data from launch to launch, apart from the same code elsewhere', async () => {
    const site = unconfined({ 'a/s.js': COUNTS, 'b/s.js': COUNTS, 'b/count.json': '10' });
    const counts = [];
    for (const name of ['a', 'b']) {
      const { workload } = await site.draft(['node', `${name}/s.js`]);
      counts.push(await runUnconfined(workload));
      await workload.confirm();
      counts.push(await runUnconfined(workload));
    }
    expect([counts, site.warnings]).toEqual([['1', '2', '11', '12'], []]);
  });

  it('does not go back to a pinned file that the server has rewritten', async () => {
    const site = unconfined({ 's.js': COUNTS, 'count.json': '1', 'package.json': { name: 's' } });
    const { workload } = await site.draft(COMMAND);
    expect(await runUnconfined(workload)).toBe('2');
    await expect(workload.confirm()).rejects.toMatchObject(failure('workload_mismatch', /count/));
    expect(readFileSync(site.path('count.json'), 'utf8')).toBe('2');
  });

  it('takes no added code for data, and still saves the data', async () => {
    const site = unconfined({
      's.js': 'console.log(require("./a"));',
      'a.js': 'module.exports = 1',
    });
    const { workload } = await site.draft(COMMAND);
    const folder = dirname(workload.unconfined.argv[1]!);
    writeFileSync(join(folder, 'a'), 'module.exports = 2');
    writeFileSync(join(folder, 'notes.txt'), 'kept');
    await workload.confirm();
    expect(await runUnconfined(workload)).toBe('1');
    expect(readFileSync(join(folder, 'notes.txt'), 'utf8')).toBe('kept');
  });
});
