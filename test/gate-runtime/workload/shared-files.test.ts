import { chmodSync, readdirSync, readFileSync, rmSync, statSync } from 'node:fs';
import { utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

import { describe, expect, it } from 'vitest';

import type { Workload } from '../../../gate-runtime/workload/workload.js';
import { failure, runUnconfined, Site } from '../../support/workloads.js';

const DEP = 'node_modules/dep/index.js';
const ONE = 'module.exports = "one";';
const TWO = 'module.exports = "two";';

/** Two servers whose dependencies differ, but for one file. */
const twoServers = () =>
  new Site(
    Object.fromEntries(
      ['a', 'b'].flatMap((name) => [
        [`${name}/s.js`, `console.log(require("dep")); // ${name}`],
        [`${name}/${DEP}`, ONE],
        [`${name}/node_modules/dep/README`, name],
      ]),
    ),
  );
const draft = async (site: Site, name: string) =>
  (await site.draft(['node', `${name}/s.js`])).workload;
const depOf = ({ unconfined }: Workload) => join(unconfined.argv[1]!, '../../dependencies', DEP);
const inode = (path: string) => statSync(path).ino;
const shelf = (site: Site, name: string) => {
  const folder = join(site.homeFolder, 'workloads', name);
  return readdirSync(folder).map((entry) => join(folder, entry));
};

function overwrite(path: string, text: string) {
  const { mode, mtime } = statSync(path);
  chmodSync(path, 0o644);
  writeFileSync(path, text);
  chmodSync(path, mode);
  utimesSync(path, mtime, mtime);
}

describe('a file that two servers have in common', () => {
  it("is kept once, apart from the user's own, and leaves the first copy intact", async () => {
    const site = twoServers();
    const [a, b] = [await draft(site, 'a'), await draft(site, 'b')];
    expect(inode(depOf(a))).toBe(inode(depOf(b)));
    await a.confirm();
    expect([inode(depOf(a)), site.warnings]).toEqual([inode(depOf(b)), []]);

    site.write({ [`a/${DEP}`]: TWO });
    expect([await runUnconfined(a), await runUnconfined(b)]).toEqual(['one', 'one']);
    await b.confirm();
  });

  it('is made again for both after an edit that keeps its size, mode and time', async () => {
    const site = twoServers();
    const both = [await draft(site, 'a'), await draft(site, 'b')];
    utimesSync(depOf(both[0]!), 1000, 1000);
    await sleep(50);
    for (const each of both) await each.confirm();
    overwrite(depOf(both[0]!), TWO);
    for (const each of both) {
      expect(await runUnconfined(each)).toBe('two');
      await each.confirm();
      expect(await runUnconfined(each)).toBe('one');
    }
    expect(site.warnings).toHaveLength(2);
    expect(inode(depOf(both[0]!))).toBe(inode(depOf(both[1]!)));
  });

  it('is not shared with an unconfined server, which can write in its copy', async () => {
    const site = twoServers();
    const confined = await draft(site, 'a');
    site.unconfined = true;
    overwrite(depOf(await draft(site, 'a')), TWO);
    expect(await runUnconfined(confined)).toBe('one');
  });

  it('goes with the last copy that has it', async () => {
    const site = twoServers();
    const isKept = () => shelf(site, 'shared').some((it) => readFileSync(it, 'utf8') === ONE);
    const expire = async (copies: string[], other: string) => {
      for (const copy of copies) {
        rmSync(join(copy, '.users'), { recursive: true });
        utimesSync(copy, 1, 1);
      }
      site.write({ [`${other}/s.js`]: `// ${other}` });
      await draft(site, other);
    };
    await draft(site, 'a');
    const first = shelf(site, 'copies');
    const b = await draft(site, 'b');
    await expire(first, 'c');
    expect([isKept(), await runUnconfined(b)]).toEqual([true, 'one']);
    await expire(shelf(site, 'copies'), 'd');
    expect(isKept()).toBe(false);
    expect(readdirSync(join(site.homeFolder, 'workloads'))).not.toContain('altered');
  });
});

describe('a measurement that was just taken', () => {
  it.each([
    ['serves one launch', 60_000, 1],
    ['serves none once it is too old', 1, 0],
  ])('%s', async (_, withinMs, served) => {
    const site = twoServers();
    const workload = await draft(site, 'a');
    site.write({ [`a/${DEP}`]: TWO });
    await sleep(5);
    if (served) await workload.confirm(withinMs);
    expect(await runUnconfined(workload)).toBe('one');
    await expect(workload.confirm(withinMs)).rejects.toMatchObject(
      failure('workload_mismatch', /dep .* has other files/),
    );
  });
});
