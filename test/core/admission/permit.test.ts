import { expect, it } from 'vitest';

import { otherMethod } from '../../../src/core/admission/permit.js';

it('a method that a client names is no way around the permit', () => {
  expect(otherMethod('vendor/stats')).toBe('vendor/stats');
  expect(() => otherMethod('tools/call')).toThrow('needs a permit');
});
