import { readFileSync } from 'node:fs';
import { METHODS } from 'node:http';

import { describe, expect, it } from 'vitest';

import type { Manifest } from '../../../src/core/manifest/format.js';
import { lintManifest, requireClean } from '../../../src/core/manifest/lint/lint.js';
import { parseManifest } from '../../../src/core/manifest/parse.js';

const API = 'api.github.test:443';
const SAMPLE = readFileSync(new URL('../../vectors/manifest/github.json', import.meta.url), 'utf8');

/** The findings on the sample after an edit, which must leave a manifest that parses. */
async function findings(edit: (manifest: Manifest) => unknown) {
  const manifest = JSON.parse(SAMPLE);
  Object.assign(manifest.tools.comment.definition.inputSchema.properties, {
    opts: { anyOf: [{ $ref: '#/$defs/opts' }, { type: 'null' }] },
    files: { type: 'array', items: { type: 'object', properties: { text: { type: 'string' } } } },
    labels: { type: 'object' },
  });
  manifest.tools.comment.definition.inputSchema.$defs = { opts: { properties: { note: {} } } };
  edit(manifest);
  return lintManifest(await parseManifest(Buffer.from(JSON.stringify(manifest)), 'm.json'));
}

const finding = (rule: string, pointer: string, words: string, level = 'warning') => [
  { rule, level, pointer, message: expect.stringContaining(words) },
];
const withRule = (match: string) =>
  findings(({ tools }) => (tools.comment!.requests![0]!.match = match));

describe('an endpoint that nothing opens', () => {
  const places: [string, (manifest: Manifest) => string[]][] = [
    [
      '/server/secrets/GITHUB_TOKEN/endpoints/1',
      (it) => it.server!.secrets!.GITHUB_TOKEN!.endpoints,
    ],
    ['/server/flows/source/1', (it) => it.server!.flows!.source!],
    ['/tools/comment/flows/~1body/1', (it) => it.tools.comment!.flows!['/body']!],
  ];

  it.each(places)('is found at %s', async (pointer, list) => {
    expect(await findings((it) => list(it).push('api.githb.test:443'))).toEqual(
      finding('unopened-endpoint', pointer, `Did you mean "${API}"?`),
    );
  });

  it.each(places)('is not found at %s where a wildcard or the server opens it', async (_, list) => {
    const found = await findings((it) => {
      it.server!.endpoints = ['*.cdn.test:443', 'log.test:443'];
      list(it).push('*.github.test:443', 'eu.cdn.test:443', 'log.test:443');
    });
    expect(found).toEqual([]);
  });
});

describe('a second tool', () => {
  const added = (profile: object, server: object = {}) =>
    findings((it) => {
      const definition = { name: 'list', inputSchema: { type: 'object' } };
      it.tools.list = { definition, risk: 'low', ...profile };
      Object.assign(it.server!, server);
    });
  const requests = [{ endpoint: API, match: 'GET /user' }];

  it('is warned of a ruled endpoint where it has no rule', async () => {
    const elsewhere = [{ endpoint: 'log.test:443', match: 'GET /' }];
    expect(await added({ endpoints: ['log.test:443', API], requests: elsewhere })).toEqual(
      finding('missing-rule', '/tools/list/endpoints/1', 'stops the server'),
    );
  });

  it.each([
    ['its own rule', { endpoints: [API], requests }, {}],
    ["the server's rule", { endpoints: [API] }, { endpoints: [API], requests }],
    ['an endpoint with no rules', { endpoints: ['log.test:443'] }, {}],
    ['a wildcard that also covers other hosts', { endpoints: ['*.github.test:443'] }, {}],
    ["only the server's endpoint", {}, { endpoints: [API] }],
  ])('is quiet with %s', async (_, profile, server) => {
    expect(await added(profile, server)).toEqual([]);
  });
});

describe('an effect that no rule counts', () => {
  const withRules = (...rules: object[]) =>
    findings(({ tools: { comment } }) => {
      comment!.requests = rules.map((rule) => ({ endpoint: API, match: 'POST /notes', ...rule }));
      comment!.effects = { 'comment.create': 1, 'mail.send': 1 };
    });
  const counting = (...names: string[]) => ({
    effects: Object.fromEntries(names.map((name) => [name, 1])),
  });

  it.each(['DELETE /mail', '* /mail'])('is found beside %s', async (match) => {
    expect(await withRules(counting('comment.create'), { match })).toEqual(
      finding('uncounted-effect', '/tools/comment/effects/mail.send', `repeat "${match}"`),
    );
  });

  it('is not found where the other rules only read, or every effect is counted', async () => {
    expect(await withRules(counting('comment.create'), { match: 'GET /mail' })).toEqual([]);
    const both = counting('comment.create', 'mail.send');
    expect(await withRules(both, { match: 'POST /search' })).toEqual([]);
  });
});

describe('a nested pointer', () => {
  const withFlow = (pointer: string) =>
    findings(({ tools }) => (tools.comment!.flows = { [pointer]: [] }));

  it.each([
    ['/opts/noet', 'Did you mean "/opts/note"'],
    ['/files/text', '"/files/*"'],
    ['/files/*/text/more', 'has no argument'],
  ])('%s in a flow stops signing', async (pointer, words) => {
    const found = await withFlow(pointer);
    const at = `/tools/comment/flows/${pointer.replaceAll('/', '~1')}`;
    expect(found).toEqual(finding('unknown-argument', at, words, 'error'));
    expect(() => requireClean(found, 'm.json')).toThrow('a lint error');
  });

  it.each(['/opts/note', '/files/*/text', '/files/0/text', '/labels/any', '/body/any', '/*'])(
    '%s in a flow is quiet',
    async (pointer) => expect(await withFlow(pointer)).toEqual([]),
  );

  it('is quiet if another form of the tool has it', async () => {
    const inputSchema = { properties: { opts: { properties: { newer: {} } } } };
    const alternates = [{ name: 'comment', inputSchema }];
    const flows = { '/opts/newer': [] };
    expect(await findings((it) => Object.assign(it.tools.comment!, { alternates, flows }))).toEqual(
      [],
    );
  });

  it('is checked in a rule too', async () => {
    expect(await withRule('GET /a/{opts/noet}')).toEqual(
      finding('unknown-argument', '/tools/comment/requests/0/match', '"/opts/note"'),
    );
  });
});

describe('a rule', () => {
  it.each([
    ['PSOT /issues', '"POST"'],
    ['FETCH /issues', 'No request has the method "FETCH"'],
    ['GET /issues/:number/comments', 'write "{number}"'],
    ['GET /issues/:number.json', 'write "{number}"'],
    ['GET /issues?n=:number', 'write "{number}"'],
    ['GET /issues/$issue_number', 'write "{issue_number}"'],
    ['GET /issues/<int:number>', 'write "{number}"'],
    ['GET /issues/[number]', 'write "{number}"'],
    ['GET /issues/${number}', 'write "{number}"'],
  ])('%s is mistyped', async (match, words) => {
    expect(await withRule(match)).toEqual(
      finding('mistyped-rule', '/tools/comment/requests/0/match', words),
    );
  });

  it("of the server's is checked too", async () => {
    const server = { endpoints: [API], requests: [{ endpoint: API, match: 'GTE /user' }] };
    expect(await findings((it) => Object.assign(it.server!, server))).toEqual(
      finding('mistyped-rule', '/server/requests/0/match', '"GET"'),
    );
  });

  it.each([
    '* /issues/**',
    'POST /items/{number}:cancel',
    'POST /language/:analyze-text',
    'GET /drive/root:/{+path}:/content',
    'GET /odata/$metadata?filter[id]={opts/note}',
  ])('%s is quiet', async (match) => expect(await withRule(match)).toEqual([]));

  it('may have any method that the gate can pass on', async () => {
    for (const method of METHODS.filter((it) => !['CONNECT', 'M-SEARCH'].includes(it))) {
      expect(await withRule(`${method} /a`)).toEqual([]);
    }
  });
});
