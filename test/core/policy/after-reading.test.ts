import { describe, expect, it } from 'vitest';

import { DESK, policyOf } from '../../support/policy.js';

describe("a Host's afterReading", () => {
  const manifest = { ...DESK, server: { endpoints: ['log.test:443'] } };
  const load = (terms: string) => policyOf(`afterReading: ${terms}`, 'host', manifest);

  it.each([
    ['{ financial: [mail.test:25, mial.test:25] }', /:4:\d+.*Did you mean "mail.test:25"/],
    ['{ financial: [mail.test:443] }', /doesn't open "mail.test:443"/],
    ['{ health: [mail.test:25] }', /No tool handles "health" data/],
  ])('is refused as %s', async (terms, words) => {
    await expect(load(terms)).rejects.toThrow(words);
  });

  it.each([[[]], [['mail.test:25', 'log.test:443']], [['eu.desk.test:443']], [['*:443']]])(
    'may keep %j open',
    async (financial) => {
      const { document } = await load(JSON.stringify({ financial }));
      expect(document.afterReading).toEqual({ financial });
    },
  );
});
