import { expect, it } from 'vitest';

import type { JsonObject } from '../../../src/core/json/json.js';
import { parseJson } from '../../../src/core/json/parse-json.js';
import { bindRule, readRequestLine } from '../../../src/core/manifest/request-rule.js';

it.each([
  ['/i/{a}', '17.0', ['/i/17', '/i/17.0'], ['/i/170', '/i/17.00']],
  ['/i/{a}', '1e3', ['/i/1000', '/i/1000.0', '/i/1e3'], ['/i/1']],
  ['/i/{a}', '9007199254740993', ['/i/9007199254740993'], ['/i/9007199254740992']],
  ['/i/{a}', '"17.0"', ['/i/17.0'], ['/i/17']],
  ['/i?on={a}', 'true', ['/i?on=true', '/i?on=True'], ['/i?on=False', '/i?on=1']],
  ['/i?on={a}', '"./x"', ['/i?on=./x'], ['/i?on=x']],
  ['/i/{a}', 'null', [], ['/i/null', '/i/']],
  ['/f/{+a}', '"./src/./a.ts"', ['/f/src/a.ts'], ['/f/./src/a.ts', '/f/src']],
  ['/f/{+a}', '"/src//a.ts"', ['/f//src//a.ts', '/f/src/a.ts'], ['/f///src/a.ts']],
  ['/f/{+a}', '"."', ['/f/'], ['/f/a', '/']],
  ['/f/{+a}', '"/"', ['/f//', '/f/'], ['/f/a']],
  ['/f/{+a}', '".env"', ['/f/.env'], ['/f/env']],
  ['/f/{+a}', '"a/../b"', [], ['/f/b', '/f/a/../b']],
  ['/f/{+a}/raw', '"/a"', ['/f/a/raw'], ['/f//a/raw']],
  ['/{+a}', '"/b.test/x"', ['/b.test/x'], ['//b.test/x']],
  ['/r/{a}/issues', '""', [], ['/r//issues']],
  ['/f/**', '1', ['/f/a/'], ['/f//a']],
])('the rule %s with %s allows %j, and not %j', (path, value, allowed, refused) => {
  const matches = bindRule(`GET ${path}`, parseJson(`{"a":${value}}`) as JsonObject);
  const allows = (target: string) => {
    const line = readRequestLine('GET', target);
    return line !== undefined && matches(line);
  };
  expect([...allowed, ...refused].filter(allows)).toEqual(allowed);
});
