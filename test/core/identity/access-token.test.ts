import { expect, it } from 'vitest';

import { bearerToken, parseAuthorization } from '../../../src/core/identity/access-token.js';

it.each(['Bearer a.b', 'bearer a.b', 'BEARER   a.b'])('reads the bearer token in %j', (header) => {
  expect(parseAuthorization(header)).toEqual({ scheme: 'Bearer', value: 'a.b' });
  expect(bearerToken(header)).toBe('a.b');
});

it('never takes a DPoP token for a bearer token', () => {
  expect(parseAuthorization('dpop a.b')).toEqual({ scheme: 'DPoP', value: 'a.b' });
  expect(bearerToken('DPoP a.b')).toBeUndefined();
});

it.each([undefined, 'Bearer ', 'Bearera', 'Basic a', 'Bearer a b', ' Bearer a', 'Bearer a\n'])(
  'finds no token in %j',
  (header) => expect(parseAuthorization(header)).toBeUndefined(),
);
