import { describe, expect, it } from 'vitest';

import { RuleProposal } from '../../../src/authoring/learn/request-rules.js';
import { ExactNumber } from '../../../src/core/json/exact-number.js';
import type { JsonObject } from '../../../src/core/json/json.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import { lintManifest } from '../../../src/core/manifest/lint/lint.js';
import { formatManifest, parseManifest } from '../../../src/core/manifest/parse.js';
import { sampleManifest } from '../../support/manifests.js';

const endpoint = 'api.test:443';
type Call = [args: JsonObject, ...requests: string[]];

/** Learns from calls of a tool whose arguments are all required, but for `page` and `title`. */
function learnt(calls: Call[], profile: object = {}) {
  const names = [...new Set(calls.flatMap(([args]) => Object.keys(args)))];
  const opts = { properties: { id: {}, tag: {} }, required: ['id'] };
  const inputSchema = {
    properties: Object.fromEntries(names.map((name) => [name, name === 'opts' ? opts : {}])),
    required: names.filter((name) => !['page', 'title'].includes(name)),
  };
  const tool = { definition: { name: 't', inputSchema }, risk: 'high', endpoints: [endpoint] };
  const manifest = sampleManifest({ tools: { t: { ...tool, ...profile } } } as Partial<Manifest>);
  const proposal = new RuleProposal(manifest, true);
  for (const [args, ...requests] of calls) {
    const seen = requests.map((it) => it.split(' ') as [string, string]);
    const lines = seen.map(([method, target]) => ({ endpoint, method, target }));
    proposal.note(lines, { tool: 't', arguments: args });
  }
  const [result, { warnings, gaps }] = [proposal.addedTo(manifest), proposal];
  const { requests = [], effects } = result.tools.t!;
  return { result, matches: requests.map(({ match }) => match), effects, warnings, gaps };
}

describe('a drafted rule', () => {
  const n = new ExactNumber('17.0');

  it.each<[JsonObject, string, string]>([
    [{ n }, 'POST /issues/17/comments', 'POST /issues/{n}/comments'],
    [{ n }, 'GET /issues/17.0?n=17.0', 'GET /issues/{n}?n={n}'],
    [{ on: true }, 'PUT /flags/True', 'PUT /flags/{on}'],
    [{ dryRun: true }, 'GET /a?dry_run=True&pretty=true', 'GET /a?dry_run={dryRun}'],
    [{ a: 2, n: 2 }, 'GET /list?n=2', 'GET /list?n={n}'],
    [{ opts: { id: 7, tag: 'x' } }, 'GET /a?i=7&t=x', 'GET /a?i={opts/id}'],
    [{ path: './src/a.ts' }, 'GET /files/src/a.ts', 'GET /files/{+path}'],
    [{ path: '.' }, 'GET /files/', 'GET /files/{+path}'],
    [{ path: './a.ts' }, 'GET /files/a.ts', 'GET /files/{+path}'],
    [{ path: '/src/a.ts' }, 'GET /files//src/a.ts', 'GET /files/{+path}'],
    [{ path: '/src//a.ts' }, 'GET /files/src/a.ts', 'GET /files/{+path}'],
    [{ path: 'src/' }, 'GET /files/src/', 'GET /files/{+path}'],
    [{ path: 'src/a.ts' }, 'GET /files/src%2Fa.ts/raw', 'GET /files/{path}/raw'],
    [{ path: 'a/b.md' }, 'GET /root:/a/b.md:/content', 'GET /root:/{+path}:/content'],
    [{ id: 'abc' }, 'GET /items/abc.json', 'GET /items/{id}.json'],
    [{ id: 'abc' }, 'POST /items/abc:cancel', 'POST /items/{id}:cancel'],
    [{ id: 'é b' }, "GET /Items('%C3%A9%20b')", "GET /Items('{id}')"],
    [{ a: 'main', b: 'dev' }, 'GET /compare/main...dev', 'GET /compare/{a}...{b}'],
    [{ v: '1.4.2' }, 'GET /tags/v1.4.2', 'GET /tags/v{v}'],
    [{ id: 'item' }, 'GET /items/item', 'GET /items/{id}'],
    [{ n: 2 }, 'GET /oauth2/v1.2/2', 'GET /oauth2/v1.2/{n}'],
    [{ n: 17 }, 'POST /rest/api/3/issue/17', 'POST /rest/api/3/issue/{n}'],
    [{}, 'POST /2010-04-01/Messages.json', 'POST /2010-04-01/Messages.json'],
    [{}, 'GET /v1beta1/sha256/k8s/ec2/', 'GET /v1beta1/sha256/k8s/ec2/'],
    [{}, 'GET /', 'GET /'],
    ...['job_84648fZq', 'C024BE91L', 'INC0012345', 'PROJ-12', '8812.json', '2026-12-25', '3'].map(
      (id): [JsonObject, string, string] => [{}, `GET /jobs/${id}/log`, 'GET /jobs/*/log'],
    ),
  ])('for %j and %s is %s, with no warning', async (args, request, match) => {
    const { result, ...found } = learnt([[args, request]]);
    expect(found).toMatchObject({ matches: [match], warnings: [], gaps: [] });
    const saved = await parseManifest(Buffer.from(formatManifest(result)), 'm.json');
    expect(lintManifest(saved)).toEqual([]);
  });

  it.each<[JsonObject, string, string, string]>([
    [{}, 'DELETE /jobs/8812', 'DELETE /jobs/*', 'has a * for "8812", so it may write to any'],
    [{}, 'MOVE /a%20b', 'MOVE /*', 'so it may write to any'],
    [{ ids: [17] }, 'GET /issues/17', 'GET /issues/*', 'from the argument "ids/0", so it may read'],
    [{ id: 'abc' }, 'GET /a/abc-8812', 'GET /a/*', 'from the argument "id"'],
    [{ user: 'Jane' }, 'GET /u/jane.json', 'GET /u/jane.json', 'from the argument "user". Another'],
    [{ url: 'https://api.test/docs' }, 'GET /docs', 'GET /docs', 'keeps "docs", which seems'],
    [{}, 'GET /jobs/abcdef12Zqx', 'GET /jobs/abcdef12Zqx', 'which may be an id'],
    [{ path: 'README.md' }, 'GET /files/README.md', 'GET /files/{path}', 'write {+path}'],
    [{ a: 'same', b: 'same' }, 'GET /r/same/same', 'GET /r/{a}/{b}', 'is a guess'],
    [{ n: 1 }, 'GET /i/1?page=1', 'GET /i/{n}?page={n}', 'is a guess'],
    [{ repo: 'git' }, 'GET /r/git/git', 'GET /r/{repo}/{repo}', 'is a guess'],
    [{ title: 'x', id: 'x' }, 'GET /r/x', 'GET /r/{id}', 'is a guess'],
    [{ title: 'issues' }, 'GET /issues', 'GET /{title}', 'without the optional "title"'],
    [{ title: 'old' }, 'DELETE /notes?t=old', 'DELETE /notes', 'add "t={title}"'],
  ])('for %j and %s is %s, with a warning', (args, request, match, words) => {
    const { matches, warnings } = learnt([[args, request]]);
    expect([matches, warnings]).toEqual([[match], [expect.stringContaining(words)]]);
    expect(warnings[0]).toContain(`The rule "${match}" of the tool "t"`);
  });

  it('serves later calls with other values', () => {
    const calls: Call[] = [
      [{ id: 'abc' }, 'GET /items/abc.json', 'GET /jobs/job_84648fZq'],
      [{ id: 'xyz' }, 'GET /items/xyz.json', 'GET /jobs/job_1c07e2Zq'],
    ];
    expect(learnt(calls).matches).toEqual(['GET /items/{id}.json', 'GET /jobs/*']);
  });

  it('loses its hint of {+path} once a call has shown a nested path', () => {
    const calls = ['README.md', 'docs/a.md'].map((path): Call => [{ path }, `GET /files/${path}`]);
    const matches = ['GET /files/{path}', 'GET /files/{+path}'];
    expect(learnt(calls)).toMatchObject({ matches, warnings: [] });
  });
});

describe('an effect', () => {
  const post = 'POST /r/old/comments';

  it.each([
    ['a redirect', 'POST /r/new/comments'],
    ['a retry', post],
  ])('that %s raises is warned of', (_, again) => {
    const { effects, warnings } = learnt([[{}, post, again]], { effects: { 'c.create': 1 } });
    expect(effects).toEqual({ 'c.create': 2 });
    expect(warnings).toEqual([expect.stringMatching(/may now have 2 × "c.create".*A redirect/)]);
    expect(warnings[0]).toContain(again);
  });

  it('is quiet at one a call, or at what was declared', () => {
    const once: Call = [{}, post];
    expect(learnt([once, once])).toMatchObject({ effects: { 'comments.create': 1 }, warnings: [] });
    expect(learnt([[{}, post, post]], { effects: { 'c.create': 2 } }).warnings).toEqual([]);
  });

  it('is given to every method that writes', () => {
    expect(learnt([[{}, 'MKCOL /dav', 'PROPFIND /dav']]).effects).toEqual({ 'dav.mkcol': 1 });
  });
});

describe('a request that gets no rule', () => {
  it.each([
    ['GET /a/../b?key=hush', 'None can allow it, since its path has'],
    ['POST /a?_method=DELETE&key=hush', 'None can allow it, since it has a _method'],
    ['GET /a//b', 'None could be drafted'],
    ['GET /a/b%2Fc', 'None could be drafted'],
    [`GET /${'a'.repeat(1000)}`, 'None could be drafted'],
  ])('is reported once, without its query (%#)', (request, words) => {
    const { matches, gaps } = learnt([[{}, request, request]]);
    const message = expect.stringContaining(words);
    expect([matches, gaps]).toEqual([[], [{ tool: 't', code: 'out_of_bounds', message }]]);
    expect(gaps[0]!.message).not.toContain('hush');
  });

  it('is no gap at an endpoint that is to have no rules', () => {
    const proposal = new RuleProposal(sampleManifest(), false);
    proposal.note([{ endpoint, method: 'GET', target: '/a/../b' }], undefined);
    expect(proposal.gaps).toEqual([]);
  });
});
