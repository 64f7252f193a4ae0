import fc from 'fast-check';
import { describe, expect, it } from 'vitest';

import { RuleProposal } from '../../../src/authoring/learn/request-rules.js';
import type { JsonObject } from '../../../src/core/json/json.js';
import { compareManifests } from '../../../src/core/manifest/changes.js';
import type { Manifest, RequestRule } from '../../../src/core/manifest/format.js';
import { lintManifest } from '../../../src/core/manifest/lint/lint.js';
import { formatManifest, parseManifest } from '../../../src/core/manifest/parse.js';
import { contentFault, contentOf } from '../../../src/core/manifest/request-content.js';
import { sampleManifest } from '../../support/manifests.js';
import type { Loose } from '../../support/script.js';

const [JSON_TYPE, FORM] = ['application/json', 'application/x-www-form-urlencoded'];
const LINE = { endpoint: 'api.test:443', match: 'POST /send' };
const sent = (body: unknown, query = '', types = [typeof body === 'string' ? FORM : JSON_TYPE]) =>
  contentOf(
    `/send?${query}`,
    types,
    Buffer.from(typeof body === 'string' ? body : JSON.stringify(body)),
  );

function mailer(requests: Partial<RequestRule>[], names = ['to', 'subject', 'cc']) {
  const inputSchema = { properties: Object.fromEntries(names.map((name) => [name, {}])) };
  const tool = { definition: { name: 't', inputSchema }, risk: 'high', endpoints: [LINE.endpoint] };
  const tools = { t: { ...tool, requests: requests.map((it) => ({ ...LINE, ...it })) } };
  return sampleManifest({ tools } as Partial<Manifest>);
}

describe("a rule's body and query", () => {
  const body = {
    ...{ to: '{to}', cc: ['{cc}'], subject: 'Re: {subject}', html: '*', track: false },
    ...{ n: '{n}', meta: { kind: 'mail' }, files: [{ path: '{files/*/path}' }], left: '{left}' },
  };
  const rule = { ...LINE, match: 'POST /send?v={n}', body, query: { dry: false } };
  const args = { to: 'a@x.test', subject: 'Hi', n: 17, cc: ['b', 'c'], files: [{ path: 'f' }] };
  const faultOf = (...request: Parameters<typeof sent>) =>
    contentFault(rule, sent(...request), args);

  it.each<Parameters<typeof sent>>([
    [{ to: 'a@x.test', subject: 'Re: Hi', html: { any: [1] }, track: false, n: 17, meta: {} }],
    [{ cc: ['c', 'b'], n: '17', files: [{ path: 'f' }], left: null }, 'v=17&dry=false'],
    ['to=a%40x.test&subject=Re%3A+Hi&track=False&cc=b&cc=c&html=a%3Bb%3Dc'],
    ['', '', []],
    [{ to: 'a@x.test' }, '', ['application/vnd.api+json; charset=UTF-8']],
  ])('let %j pass', (...request) => expect(faultOf(...request)).toBeUndefined());

  it.each<[string, ...Parameters<typeof sent>]>([
    ['"bcc" is not in the rule', { bcc: 'SECRET' }],
    ['"To" is not in the rule', { To: 'a@x.test' }],
    ['"__proto__" is not in the rule', '{"__proto__":{}}', '', [JSON_TYPE]],
    ['"…" is not in the rule', { [`SECRET ${'x'.repeat(40)}`]: 1 }],
    [`query's member "bcc"`, {}, 'bcc=SECRET'],
    [`query's member "?dry"`, {}, '?dry=false'],
    [`"to" is not the call's argument`, { to: 'a@x.test, SECRET' }],
    [`"to" is not the call's argument`, { to: ['a@x.test', 'SECRET'] }],
    [`"cc/1" is not the call's argument`, { cc: ['b', 'SECRET'] }],
    [`"subject" is not the call's argument`, { subject: 'Re: Hi SECRET' }],
    [`"left" is not the call's argument`, { left: 'SECRET' }],
    [`"track" is not the rule's constant`, { track: 'false' }],
    ['"meta/bcc" is not in the rule', { meta: { bcc: 'SECRET' } }],
    ['"meta" is not an object', { meta: 'SECRET' }],
    ['"files" is not a list', { files: 'SECRET' }],
    ['body is not an object', ['SECRET']],
    ['"html" is repeated', 'html=a&html=SECRET'],
    ['has a ";"', 'html=a;bcc=SECRET'],
    ['repeats a key', '{"to":"SECRET","to":"a@x.test"}', '', [JSON_TYPE]],
    ['broken JSON', '{"to":', '', [JSON_TYPE]],
    ['neither JSON nor a form', {}, '', ['text/plain']],
    ['neither JSON nor a form', {}, '', [`${JSON_TYPE}; charset=utf-7`]],
    ['neither JSON nor a form', { html: '&bcc=SECRET' }, '', [JSON_TYPE, FORM]],
  ])('refuse with %s, and name no value', (why, ...request) => {
    expect(faultOf(...request)).toContain(why);
    expect(faultOf(...request)).not.toContain('SECRET');
  });

  it('tell one GraphQL operation from another, whatever its braces', () => {
    const query = 'query($id:ID!){node(id:$id){id}}';
    const graph = { ...LINE, body: { query, variables: { id: '{id}' } } };
    const ask = (text: string) =>
      contentFault(graph, sent({ query: text, variables: { id: 'n' } }), { id: 'n' });
    expect([ask(query), ask('mutation{drop{id}}')]).toEqual([
      undefined,
      expect.stringContaining('"query"'),
    ]);
    expect(lintManifest(mailer([{ body: { query } }])).map(({ rule: it }) => it)).not.toContain(
      'unknown-argument',
    );
  });

  it('pass no bytes that hold another member', () => {
    const piece = fc.constantFrom(
      ...'{}[]",:&=;% +\\'.split(''),
      'to',
      'bcc',
      'x',
      '%62cc',
      '\\u0062cc',
      '"to":"x"',
    );
    const closed = { ...LINE, body: { to: '{to}' } };
    fc.assert(
      fc.property(
        fc.array(piece, { maxLength: 8 }),
        fc.constantFrom(JSON_TYPE, FORM),
        (pieces, type) => {
          const text = pieces.join('');
          if (text === '' || contentFault(closed, sent(text, '', [type]), { to: 'x' })) return;
          const members =
            type === FORM ? [...new URLSearchParams(text)] : Object.entries(JSON.parse(text));
          for (const member of members)
            expect(member).toEqual(['to', expect.stringMatching(/^(x|\{to\})$/)]);
        },
      ),
      { seed: 21, numRuns: 5000 },
    );
  });

  it('make a manifest format 2, and an unknown argument an error', async () => {
    const manifest = mailer([{ body: { to: ['{too}'] } }]);
    expect((await parseManifest(Buffer.from(formatManifest(manifest)), 'm')).format).toBe(2);
    expect(lintManifest(manifest)).toContainEqual(
      expect.objectContaining({
        rule: 'unknown-argument',
        level: 'error',
        pointer: '/tools/t/requests/0/body/to/0',
      }),
    );
  });

  it.each<[Loose, string | undefined]>([
    [{ body: { to: '{to}', html: '*', bcc: '*' }, query: {} }, '"body/bcc"'],
    [{ body: { to: '*' }, query: {} }, '"body/to"'],
    [{ body: { to: '{to},x@y.test' }, query: {} }, '"body/to"'],
    [{ body: { to: '{to}' }, query: { bcc: 'x' } }, '"query/bcc"'],
    [{ query: {} }, '"body"'],
    [{ body: { html: '*', to: '{to}' }, query: {} }, undefined],
    [{ body: { html: '{subject}' }, query: {} }, undefined],
  ])('changed to %j widen at %s', (next, part) => {
    const changes = compareManifests(
      mailer([{ body: { to: '{to}', html: '*' }, query: {} }]),
      mailer([next]),
    );
    const widened = changes
      .filter(({ effect }) => effect === 'widened')
      .map(({ summary }) => summary);
    expect(widened).toEqual(
      part === undefined ? [] : [expect.stringContaining(`send more in ${part}`)],
    );
  });
});

describe('learning what a request holds', () => {
  type Call = [args: JsonObject, ...request: Parameters<typeof sent>];
  function learnt(calls: Call[], manifest = mailer([]), given: string[] = []) {
    const proposal = new RuleProposal(manifest, true, given);
    for (const [args, ...request] of calls) {
      const seen = {
        endpoint: LINE.endpoint,
        method: 'POST',
        target: '/send',
        content: sent(...request),
      };
      proposal.note([seen], { tool: 't', arguments: args });
    }
    const result = proposal.addedTo(manifest);
    expect(proposal.addedTo(result)).toEqual(result);
    const rules = result.tools.t!.requests!;
    for (const [args, ...request] of calls) {
      expect(rules.map((rule) => contentFault(rule, sent(...request), args))).toContain(undefined);
    }
    return { result, rules, warnings: proposal.warnings.join('\n') };
  }

  it.each<[string, (to: string) => unknown]>([
    ['split', (to) => to.split(',').map((it) => ({ email: it.trim() }))],
    ['put in lower case', (to) => to.toLowerCase()],
  ])('ties recipients that the server has %s', (_, spell) => {
    const calls = ['Ann@x.test', 'b@x.test, c@x.test'].map((to): Call => [
      { to },
      { to: spell(to) },
    ]);
    const [rule] = learnt(calls).rules;
    const faultOf = (to: string, given = 'Y@x.test,z@x.test') =>
      contentFault(rule!, sent({ to: spell(to) }), { to: given });
    expect(faultOf('Y@x.test,z@x.test')).toBeUndefined();
    expect(faultOf('Y@x.test,z@x.test,spy@x.test')).toContain("not the call's argument");
    expect(faultOf('z@x.test', '"Not, z@x.test, but" <y@x.test>')).toBeDefined();
  });

  it('lets a text be escaped in HTML, although no call showed that', () => {
    const mail = (subject: string): Call => [{ subject }, { html: `<p>${subject}</p>`, subject }];
    const [rule] = learnt([mail('One'), mail('Two')]).rules;
    const faultOf = (body: object) => contentFault(rule!, sent(body), { subject: "Q&A's\n<1>" });
    const escaped = 'Q&amp;A&#39;s<br>&lt;1&gt;';
    expect(faultOf({ html: `<p>${escaped}</p>` })).toBeUndefined();
    expect(faultOf({ html: `<p>${escaped}<img src=x></p>` })).toBeDefined();
    expect(faultOf({ subject: escaped })).toBeDefined();
  });

  it('advises a second call only if there was none', () => {
    const mail = (id: number): Call => [{ to: `${id}@x.test` }, { id: crypto.randomUUID() }];
    expect(learnt([mail(1)]).warnings).toContain('from two calls');
    expect(learnt([mail(1), mail(2)]).warnings).toContain('narrow it by hand');
  });

  it('ties arguments, pins what stays, and frees ids, dates and what the operator gave', () => {
    const steady = {
      ...{ track: false, version: '2019-11-28', day: new Date().toISOString().slice(0, 10) },
      ...{
        at: Math.floor(Date.now() / 1000),
        run: crypto.randomUUID(),
        api_key: 'k',
        from: 'me@x.test',
      },
    };
    const mail = (to: string, subject: string, id: number): Call => [
      { to, subject },
      {
        ...steady,
        id,
        to: [{ email: to }],
        subject: `Re: ${subject}`,
        html: `${id} ${subject}`,
        cc: [],
      },
    ];
    const { rules } = learnt([mail('a@x.test', 'One', 1), mail('b@x.test', 'Two', 2)], undefined, [
      'me@x.test',
    ]);
    expect(rules).toMatchObject([{ query: {} }]);
    expect(rules[0]!.body).toEqual({
      ...{
        track: false,
        version: '2019-11-28',
        day: '*',
        at: '*',
        run: '*',
        api_key: '*',
        from: '*',
        id: '*',
      },
      ...{ to: [{ email: '{to}' }], subject: 'Re: {subject}', html: '*', cc: '{cc}' },
    });
  });

  it('pins nothing from one call, and names what is open and what was never used', () => {
    const { rules, warnings } = learnt([[{ to: 'a@x.test' }, 'to=a%40x.test&track=no', 'v=1']]);
    expect(rules).toMatchObject([{ body: { to: '{to}', track: '*' }, query: { v: '*' } }]);
    expect(warnings).toMatch(
      /anything in "body\/track", "query\/v"[^]*never called with "subject", "cc"/,
    );
  });

  it('gives each GraphQL operation its rule', () => {
    const [read, write] = ['query($to: ID) { a(to: $to) { b } }', 'mutation { send { id } }'];
    const { rules, result } = learnt([
      [{ to: 'abc' }, { query: read, variables: { to: 'abc' } }],
      [{}, { query: write }],
    ]);
    expect(rules.map(({ body }) => body)).toEqual([
      { query: read, variables: { to: '{to}' } },
      { query: write },
    ]);
    expect(learnt([[{}, { query: write }]], result).rules).toEqual(rules);
  });

  it('widens a rule only by what a new call needs', () => {
    const manifest = mailer([{ body: { to: '{to}', track: false, kind: 'a' }, query: {} }]);
    const { rules } = learnt(
      [
        [
          { to: 'abc', cc: 'def' },
          { to: 'abc', cc: 'def', kind: 'b' },
        ],
      ],
      manifest,
    );
    expect(rules[0]!.body).toEqual({ to: '{to}', track: false, kind: '*', cc: '{cc}' });
  });

  it('says that it could not close a body of another kind', () => {
    const { rules, warnings } = learnt([[{}, 'raw', '', ['text/plain']]]);
    expect([rules[0]!.body, warnings]).toEqual([
      undefined,
      expect.stringContaining('anything in "body"'),
    ]);
  });

  it('drafts a rule that fits any calls that it saw', () => {
    const value = fc.jsonValue({ maxDepth: 2 });
    const call = fc
      .tuple(value, value, fc.boolean())
      .map(([to, other, echo]): Call => [
        JSON.parse(JSON.stringify({ to })),
        { a: echo ? to : other, b: [other, { c: to }] },
      ]);
    fc.assert(
      fc.property(fc.array(call, { minLength: 1, maxLength: 3 }), (calls) => void learnt(calls)),
      { seed: 21, numRuns: 300 },
    );
  });
});
