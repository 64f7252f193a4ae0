import fc from 'fast-check';
import { expect, it } from 'vitest';

import { AcleError } from '../../../src/core/errors/errors.js';
import {
  coversEndpoint,
  intersectEndpoints,
  normaliseEndpoint,
  splitEndpoint,
} from '../../../src/core/manifest/endpoint.js';

it.each([
  [' API.Fx.test.:0443 ', 'api.fx.test:443'],
  ['https://fx.test/', 'fx.test:443'],
  ['postgres://db.test', 'db.test:5432'],
  ['bücher.test:443', 'xn--bcher-kva.test:443'],
  ['[0:0::1]:80', '[::1]:80'],
  ['*.fx.test:443', '*.fx.test:443'],
  ['*:443', '*:443'],
])('spells %j as %s', (typed, endpoint) => expect(normaliseEndpoint(typed)).toBe(endpoint));

it.each([
  ['fx.test', 'no port'],
  ['constructor://fx.test', 'no port'],
  ['fx.test:0', 'from 1 to 65535'],
  ['fx.test:65536', 'from 1 to 65535'],
  ['https://fx.test/v1', 'has a path'],
  ['me:pw@fx.test:443', 'user name'],
  ...[
    '',
    '::1:80',
    '0x7f.1:80',
    '127.1:80',
    '*.127.0.0.1:80',
    'a*.test:80',
    'a..test:80',
    'a.test\\b.test:80',
    'a\t.test:80',
    'a%2etest:80',
  ].map((typed) => [typed, 'no valid host']),
])('refuses %j', (typed, why) => expect(() => normaliseEndpoint(typed)).toThrow(why));

it('never repeats a query, which may hold a key', () => {
  expect(() => normaliseEndpoint('https://fx.test/?key=hunter2')).toThrow(/^(?!.*hunter2)/);
});

it('either refuses clearly or gives a spelling that it keeps', () => {
  const host = fc.string({ unit: fc.constantFrom(...'aB1.*-ü。[]:%\\', '::1', '0x7f') });
  fc.assert(
    fc.property(host, (typed) => {
      let endpoint;
      try {
        endpoint = normaliseEndpoint(`${typed}:443`);
      } catch (error) {
        expect(error).toBeInstanceOf(AcleError);
        return;
      }
      expect(normaliseEndpoint(endpoint)).toBe(endpoint);
    }),
    { numRuns: 2000 },
  );
});

it('matches a wildcard on label boundaries and ports, and not the apex', () => {
  const names = [
    'b.a.test:443',
    'c.b.a.test:443',
    'a.test:443',
    'xa.test:443',
    'b.a.test:9999',
    '*:443',
  ];
  expect(names.filter((name) => coversEndpoint('*.a.test:443', name))).toEqual(names.slice(0, 2));
  expect(splitEndpoint('[::1]:80')).toEqual({ host: '::1', port: 80 });
});

it('intersects to exactly what both lists allow', () => {
  const at = (...hosts: string[]) => hosts.flatMap((host) => [`${host}:80`, `${host}:443`]);
  const names = at('a.test', 'b.a.test', 'c.b.a.test', 'x.test');
  const list = fc.subarray([...names, ...at('*', '*.test', '*.a.test', '*.b.a.test')]);
  const allows = (patterns: string[], name: string) =>
    patterns.some((one) => coversEndpoint(one, name));
  fc.assert(
    fc.property(list, list, fc.constantFrom(...names, ...at('new.a.test')), (a, b, name) => {
      expect(allows(intersectEndpoints(a, b), name)).toBe(allows(a, name) && allows(b, name));
    }),
  );
});
