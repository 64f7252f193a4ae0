import { readFileSync } from 'node:fs';

import { describe, expect, it } from 'vitest';

import type { JsonObject } from '../../../src/core/base/json.js';
import { compareManifests } from '../../../src/core/manifest/changes.js';
import { parseManifest } from '../../../src/core/manifest/parse.js';
import { bindRule, readRequestLine } from '../../../src/core/manifest/request-rule.js';
import { RuleProposal } from '../../../src/services/learn/request-rules.js';

const SAMPLE = readFileSync(new URL('../../vectors/manifest/github.json', import.meta.url), 'utf8');
const edited = (from = '', to = '') =>
  parseManifest(Buffer.from(SAMPLE.replace(from, to)), 'm.json');

describe('a request rule', () => {
  it.each<[string, JsonObject, string, boolean]>([
    ['POST /i/{n}/c', { n: 17 }, 'POST /i/17/c?page=2', true],
    ['POST /i/{n}/c', { n: 17 }, 'POST /i/170/c', false],
    ['POST /i/{n}/c', { n: 17 }, 'DELETE /i/17/c', false],
    ['POST /i/{n}/c', { n: 17 }, 'POST /i/17/c/9', false],
    ['POST /i/{n}/c', {}, 'POST /i/undefined/c', false],
    ['GET /i/{n}', { n: '*' }, 'GET /i/18', false],
    ['GET /i/{n}', { n: 'a/b' }, 'GET /i/a/b', false],
    ['GET /i/{n}', { n: 'é b' }, 'GET /i/%C3%A9%20b', true],
    ['GET /f/{+path}', { path: 'a/b' }, 'GET /f/a/b', true],
    ['GET /f/{+path}', { path: '../admin' }, 'GET /f/../admin', false],
    ['GET /f/**', {}, 'GET /f/a/%252e%252e/b', false],
    ['GET /f/*', {}, 'GET /f/a%2Fb', false],
    ['* /f/**', {}, 'PUT /f/a/b', true],
    ['GET /s?id={a/id}', { a: { id: 7 } }, 'GET /s?x=1&id=7', true],
    ['GET /s?id={id}', { id: 7 }, 'GET /s?id=7&id=8', false],
  ])('%s with %j allows %s: %s', (match, args, request, allows) => {
    const line = readRequestLine(...(request.split(' ') as [string, string]));
    expect(line !== undefined && bindRule(match, args)(line)).toBe(allows);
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
