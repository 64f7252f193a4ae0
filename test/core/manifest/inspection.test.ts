import { readFileSync } from 'node:fs';

import { describe, expect, it } from 'vitest';

import { RuleProposal } from '../../../src/authoring/learn/request-rules.js';
import { compareManifests } from '../../../src/core/manifest/changes.js';
import type { Manifest } from '../../../src/core/manifest/format.js';
import {
  isInspected,
  isObservable,
  isRuled,
  needsInspection,
} from '../../../src/core/manifest/inspection.js';
import { inspectionFaults } from '../../../src/core/manifest/inspection-faults.js';
import { parseManifest } from '../../../src/core/manifest/parse.js';

const SAMPLE = readFileSync(new URL('../../vectors/manifest/github.json', import.meta.url), 'utf8');
const edited = (from = '', to = '') =>
  parseManifest(Buffer.from(SAMPLE.replace(from, to)), 'm.json');

const [A, B, C] = ['a.test:443', 'b.test:443', 'c.test:443'];
const ruleAt = (endpoint: string, match = 'GET /', more = {}) => ({ endpoint, match, ...more });
const definition = { inputSchema: { properties: { id: {} } } };
const manifestOf = (server: Manifest['server'], tool = {}): Manifest => ({
  ...{ format: 1, name: 'com.example/desk', version: '1', server },
  tools: { t: { definition, risk: 'low', endpoints: [A], ...tool } },
});

describe('what is inspected', () => {
  const secrets = { ONE: { endpoints: [A, B] }, TWO: { endpoints: [B] } };

  it.each<[string, Manifest, string[], string[]]>([
    ['nothing', manifestOf(undefined), [], []],
    ['secrets', manifestOf({ secrets }), [A, B], []],
    ["the server's rules", manifestOf({ requests: [ruleAt(A), ruleAt(B)] }), [A, B], [A, B]],
    ["a tool's rule", manifestOf({}, { requests: [ruleAt(A)] }), [A], [A]],
    ['flows', manifestOf({ flows: { pii: [A, B] } }, { flows: { '/id': [A] } }), [B, C], []],
    ['a flow to nowhere', manifestOf({}, { flows: { '/id': [] } }), [A, B, C], []],
  ])('for %s', (_, manifest, inspected, ruled) => {
    expect([A, B, C].filter((it) => isInspected(manifest, it))).toEqual(inspected);
    expect([A, B, C].filter((it) => isRuled(manifest, it))).toEqual(ruled);
    expect(needsInspection(manifest)).toBe(inspected.length > 0);
  });

  it('includes an effect only if a rule names it', () => {
    const requests = [ruleAt(A), ruleAt(A, 'PUT /', { effects: { put: 1 } })];
    const { t } = manifestOf({}, { requests }).tools;
    expect(['put', 'post'].filter((effect) => isObservable(t!, effect))).toEqual(['put']);
    expect(isObservable(manifestOf({}).tools.t!, 'put')).toBe(false);
  });
});

describe('the faults of rules, secrets and flows', () => {
  const held = { endpoints: [A] };
  const faultsOf = (manifest: Manifest) =>
    [...inspectionFaults(manifest)].map(({ pointer, message }) => `${pointer}: ${message}`);

  it.each([
    manifestOf({ secrets: { MY_ACLE_KEY: held }, env: ['OTHER'] }),
    manifestOf({ endpoints: [B], requests: [ruleAt(B)] }, { requests: [ruleAt(B, 'GET /{id}')] }),
    manifestOf({ flows: { pii: [] } }, { data: ['pii'], flows: { '/id/a': [], '/*': [] } }),
    manifestOf({}, { definition: {}, flows: { '/any': [] } }),
    manifestOf({}, { effects: { a: 2 }, requests: [ruleAt(A, 'PUT /', { effects: { a: 2 } })] }),
  ])('are none in honest manifest %#', (manifest) => expect(faultsOf(manifest)).toEqual([]));

  it.each([
    [
      '/server/secrets/acle_key: A name that starts with ACLE_',
      { secrets: { acle_key: held } },
      {},
    ],
    ['/server/flows/pii: No tool handles "pii" data. Add it', { flows: { pii: [] } }, {}],
    ['/server/requests/0/endpoint: A rule opens nothing', { requests: [ruleAt(A)] }, {}],
    ['Only a tool has arguments', { endpoints: [A], requests: [ruleAt(A, 'GET /{id}')] }, {}],
    [
      '/server/requests/0/effects/a: Declare 1',
      { endpoints: [A], requests: [ruleAt(A, 'PUT /', { effects: { a: 1 } })] },
      {},
    ],
    ['/tools/t/flows/: Name an argument by its JSON Pointer', {}, { flows: { '': [] } }],
    ['Name an argument by its JSON Pointer', {}, { flows: { 'a/id': [] } }],
    ['no argument "elsewhere". Name one', {}, { flows: { '/elsewhere': [] } }],
  ])('include %s', (words, server, tool) => {
    expect(faultsOf(manifestOf(server, tool))).toEqual([expect.stringContaining(words)]);
  });
});

describe('a manifest with rules and flows', () => {
  it.each([
    ['{number}', '{numbr}', 'Did you mean "number"?'],
    ['POST /', 'post /', 'Write a method in capitals'],
    ['/issues/', '/../', 'no "." or ".."'],
    ['"endpoint": "api', '"endpoint": "www', 'A rule opens nothing by itself'],
    ['"comment.create": 1', '"comment.create": 0', 'Declare 1 or more'],
    ['"/body"', '"body"', 'by its JSON Pointer'],
    ['"source": [', '"sorce": [', 'No tool handles "sorce" data'],
    ['"Authorization"', '"Authorization: "', "only a header's name"],
    ['"secrets"', '"env": ["GITHUB_TOKEN"], "secrets"', 'hands it over'],
  ])('is refused with %s as %s', async (from, to, words) => {
    await expect(edited(from, to)).rejects.toThrow(words);
  });

  it.each([
    ['{number}', '*'],
    ['"/body": [', '"/body": ["b.test:443", '],
    ['["Authorization"]', '["Authorization", "X-Note"]'],
  ])('counts %s becoming %s as a widening', async (from, to) => {
    const [change] = compareManifests(await edited(), await edited(from, to));
    expect(change?.effect).toBe('widened');
  });

  it('counts the loss of its last rule as a widening, and its gain as none', async () => {
    const [ruled, open] = [await edited(), await edited()];
    delete open.tools.comment!.requests;
    expect(compareManifests(ruled, open)).toMatchObject([{ effect: 'widened' }]);
    expect(compareManifests(open, ruled)).toMatchObject([{ effect: 'narrowed' }]);
  });
});

describe('the rule that is proposed', () => {
  const args = { repo: 'acle', number: 17, path: 'src/a.ts', ref: 'main', page: 2 };

  it.each([
    ['GET /repos/acle/files/src/a.ts?ref=main&p=2', 'GET /repos/{repo}/files/{+path}?ref={ref}'],
    ['GET /repos/acle/runs/8812', 'GET /repos/{repo}/runs/*'],
    ['GET /%7B%2Brepo%7D/x', 'GET /*/x'],
    ['POST /repos/acle/issues/17/comments', undefined],
    ['GET /a/../b', undefined],
  ])('for %s is %s', async (request, match) => {
    const [manifest, [method, target]] = [await edited(), request.split(' ')];
    const proposal = new RuleProposal(manifest, false);
    const endpoint = 'api.github.test:443';
    proposal.note([{ endpoint, method, target }], { tool: 'comment', arguments: args });
    const learnt = proposal.addedTo(proposal.addedTo(manifest));
    expect(learnt.tools.comment!.requests!.slice(1)).toEqual(match ? [{ endpoint, match }] : []);
  });
});
