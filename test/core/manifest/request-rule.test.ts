import { describe, expect, it } from 'vitest';

import { ExactNumber } from '../../../src/core/json/exact-number.js';
import type { JsonObject } from '../../../src/core/json/json.js';
import { bindRule, matchFault, readRequestLine } from '../../../src/core/manifest/request-rule.js';

const HUGE = '9007199254740993';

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
    ['GET /s?id={id}', { id: 7 }, 'GET /s?id=8', false],
    ['GET /s?id={id}&all=no', { id: 7 }, 'GET /s?all=no&id=7', true],
    ['GET /s?id={id}&all=no', { id: 7 }, 'GET /s?all=yes&id=7', false],
    ['GET /i/{n}/{m}', { n: 1 }, 'GET /i/1/', false],
    ['GET /i/{n}', { n: {} }, 'GET /i/[object%20Object]', false],
    ['GET /i/{n}', { n: null }, 'GET /i/null', false],
    ['GET /i/{n}', { n: 'a/b' }, 'GET /i/a%2Fb', true],
    ['GET /i/v{n}.json', { n: 2 }, 'GET /i/v2.json', true],
    ['GET /i/{n}', { n: new ExactNumber(HUGE) }, `GET /i/${HUGE}`, true],
    ['GET /f/*', {}, 'GET /f/a', true],
    ['GET /f/*', {}, 'GET /f/', false],
    ['GET /f/*', {}, 'GET /f/a%252Fb', false],
    ['GET /f/*', {}, 'GET /f/a%5Cb', false],
    ['GET /f/**', {}, 'GET /f', true],
    ['GET /f/**', {}, 'GET /g/a', false],
    ['GET /f/a/**', {}, 'GET /f/b/c', false],
    ['GET /f/a/**', {}, 'GET /f/a/c', true],
    ['GET /f/a/{+path}', { path: '/b' }, 'GET /f/a//b', true],
    ['GET /f/{+path}/raw', { path: 'a//b/c' }, 'GET /f/a//b/c/raw', false],
    ['GET /f/{n}/**', { n: '' }, 'GET /f', false],
  ])('%s with %j allows %s: %s', (match, args, request, allows) => {
    const line = readRequestLine(...(request.split(' ') as [string, string]));
    expect(line !== undefined && bindRule(match, args)(line)).toBe(allows);
  });

  it.each([
    ['Write a method', 'GET issues'],
    ['Write each variable', 'GET /i/{n'],
    ['no percent escapes', 'GET /i/a%20b'],
    ['a whole segment', 'GET /i/a*'],
    ['can only end the path', 'GET /a/**/b'],
    ['or empty segment', 'GET /a//b'],
    ['Write the query', 'GET /s?a=1&all'],
    ['Write the query', 'GET /s?{name}=1'],
  ])('is refused with "%s": %s', (words, match) => expect(matchFault(match)).toContain(words));

  it.each(['GET /', '* /a/*/{+b}/**', 'PUT /a/{b/c}/?d={e}&f='])('may be %s', (match) => {
    expect(matchFault(match)).toBeUndefined();
  });
});

describe('a target', () => {
  it.each([
    ...[
      '/a/./b',
      '/a/..',
      '/a/%2e%2e/b',
      '/a/..;x/b',
      '/a/b%2F..',
      '/a/..%5Cb',
      '/a/b%252f..%252fc',
    ],
    ...['//a/b', '/a\\b', '/a#b', '/a?b#c', '/a/%00', '/a/%ff', 'a/b'],
  ])('is not read if it is %s', (target) => expect(readRequestLine('GET', target)).toBeUndefined());

  it.each(['/', '/a/', '/a/.b/c..', '/a/...', '/a;b?c=../d'])('is read if it is %s', (target) => {
    expect(readRequestLine('GET', target)).toMatchObject({ method: 'GET' });
  });
});
