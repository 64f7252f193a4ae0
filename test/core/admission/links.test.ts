import { symlinkSync } from 'node:fs';

import { describe, expect, it } from 'vitest';

import { linkBreach } from '../../../src/core/policy/path-bound.js';
import { openDesk } from '../../support/admission.js';
import { Site } from '../../support/workloads.js';

const site = new Site({
  ...{ 'share/ana/2027/may/notes': '', 'share/bob/pay': '', alias: '-> share' },
  ...{ 'share/ana/latest': '-> 2027', 'share/ana/may': '-> 2027/may', 'share/ana/self': '-> .' },
  ...{ 'share/ana/other': '-> ../bob', 'share/ana/dangling': '-> ../bob/new' },
  ...{ 'share/ana/loop': '-> loop', 'share/ana/detour': '-> missing/../other' },
  ...{ 'share/ana/bytes': '', 'share/eve': '-> bob' },
  'share/ana/caf\u00e9': '-> ../bob',
  'share/ana/the\u0301': '-> ../bob',
  'share/ana/\u212a': '-> ../bob',
  'share/ana/ann\u00e9e': '-> 2027',
  'share/ana/proc': '-> /proc/self/root',
});
symlinkSync(Buffer.from([0xff]), site.path('share/ana/raw'));
const ana = site.path('share/ana');
const server = { bases: [site.path('share')], writes: [site.path('share')] };

describe('an "under" bound at the gate', () => {
  it.each([
    '2027/may/notes',
    'latest/may/notes',
    'latest/new/file',
    'may/../x',
    'bytes/x',
    '.',
    'anne\u0301e/new',
  ])('admits %s, which stays inside', (path) =>
    expect(linkBreach([ana], `${ana}/${path}`, server)).toBeUndefined(),
  );

  it.each([
    ...['other/pay', 'other', 'other ', 'other/new/file', 'dangling', 'missing/../other/pay'],
    ...['self/../bob/pay', 'may/../other/pay', 'detour/pay', 'loop/x', 'raw/x', `proc${ana}/x`],
    // Other Unicode spellings of a link's name.
    ...['cafe\u0301/pay', 'th\u00e9/new', 'K/pay'],
  ])('refuses %s', (path) => expect(linkBreach([ana], `${ana}/${path}`, server)).toBeDefined());

  it('admits a link into another folder of the same bound', () => {
    expect(linkBreach([ana, site.path('share/bob')], `${ana}/other/pay`, server)).toBeUndefined();
  });

  it('follows a link to its own folder, unless the server could have made it', () => {
    const [alias, eve] = [site.path('alias/ana'), site.path('share/eve')];
    expect(linkBreach([alias], `${alias}/latest/x`, server)).toBeUndefined();
    expect(linkBreach([alias], `${alias}/other/pay`, server)?.reason).toMatch(/leads out/);
    expect(linkBreach([eve], `${eve}/pay`, server)?.reason).toMatch(/the server can change/);
  });

  it("follows a relative path from the server's folders", () => {
    expect(linkBreach(['ana'], 'ana/latest/x', server)).toBeUndefined();
    expect(linkBreach(['ana'], 'ana/other/pay', server)).toBeDefined();
  });

  const rule = (tool: string, pointer: string) =>
    `tools: { ${tool}: { arguments: { ${pointer}: { under: ${site.path('share')}/$subject } } } }`;

  it("holds for a provider's rule, and does not say where the link leads", async () => {
    const desk = await openDesk(rule('read', '/paths/*'));
    await desk.present('read', { paths: [`${ana}/latest/x`] });
    const refused = desk.present('read', { paths: [ana, `${ana}/other/pay`] });
    const message = expect.not.stringContaining('bob');
    await expect(refused).rejects.toMatchObject({ code: 'out_of_bounds', message });
  });

  it("holds for a Host's rule in a lease that was issued before the link was made", async () => {
    const desk = await openDesk('', rule('retitle', '/id'));
    const args = { id: `${ana}/later/pay` };
    const lease = await desk.lease('retitle', args);
    await desk.present('retitle', args, { lease });
    site.write({ 'share/ana/later': '-> ../bob' });
    const refused = desk.present('retitle', args, { lease });
    await expect(refused).rejects.toMatchObject({ code: 'out_of_bounds' });
  });

  it('applies a rule for a folder to a path that gets there through a link', async () => {
    const when = `{ arguments: { /path: { under: ${site.path('share/bob')} } } }`;
    const desk = await openDesk(`tools: { read: [{ when: ${when}, deny: true }] }`);
    await desk.present('read', { path: `${ana}/latest/x` });
    for (const path of [`${ana}/other/pay`, `${ana}/cafe\u0301/pay`]) {
      await expect(desk.present('read', { path })).rejects.toThrow(/den/);
    }
  });
});
