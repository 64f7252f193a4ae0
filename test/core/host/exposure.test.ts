import { describe, expect, it } from 'vitest';

import { Exposure } from '../../../src/core/host/exposure.js';
import type { HostTerms } from '../../../src/core/host/terms.js';
import type { Boundary } from '../../../src/core/policy/boundary.js';
import { DESK, outcome, policyOf, refusal } from '../../support/policy.js';

const [OWN, OTHER] = ['api.desk.test:443', 'mail.test:25'];
const tools = {
  ...DESK.tools,
  read: { ...DESK.tools.read!, data: ['public'] },
  review: { ...DESK.tools.review!, data: ['financial'] },
};

/** A Host that has called the `earlier` tools. It gives the check of a call to these endpoints. */
async function after(earlier: string[], server?: { endpoints: string[] }) {
  const manifest = { ...DESK, tools, server };
  const policy = await policyOf(
    "afterReading: { financial: ['*.desk.test:443'] }",
    'host',
    manifest,
  );
  const terms = { signed: { manifest }, policy } as HostTerms;
  const exposure = new Exposure();
  for (const tool of earlier) exposure.note(terms, { tool } as Boundary);
  return (downstream: string[]) =>
    exposure.check(terms, { tool: 'update', downstream } as Boundary);
}

describe('a Host with afterReading', () => {
  it.each([
    [[], [OTHER], 'ok'],
    [['purge', 'read', 'unsigned'], [OTHER], 'ok'],
    [['review'], [], 'ok'],
    [['review'], [OWN], 'ok'],
    [['review'], [OWN, OTHER], 'data_flow_violation'],
    [['read', 'review', 'purge'], [OTHER], 'data_flow_violation'],
  ])('after %j, on a call that can reach %j: %s', async (earlier, downstream, code) => {
    const check = await after(earlier);
    expect(await outcome(() => check(downstream))).toBe(code);
  });

  it.each([
    [OWN, 'ok'],
    [OTHER, 'data_flow_violation'],
  ])('counts %s, which the server can reach in any call: %s', async (endpoint, code) => {
    const check = await after(['review'], { endpoints: [endpoint] });
    expect(await outcome(() => check([]))).toBe(code);
  });

  it('names the tool that first read the data, and says that nothing ran', async () => {
    const check = await after(['review', 'update']);
    const { message, details } = await refusal(() => check([OTHER]));
    expect(message).toContain('financial data through "review"');
    expect(details).toMatchObject({ ran: false });
  });
});
