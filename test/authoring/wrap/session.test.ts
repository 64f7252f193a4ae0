import { expect, it } from 'vitest';

import { Questions } from '../../../src/authoring/wrap/questions.js';
import { WrappedSession } from '../../../src/authoring/wrap/session.js';
import { Exchange } from '../../../src/core/mcp/conversation.js';
import type { Loose } from '../../support/script.js';

it.each([
  ['is sent on if a grant stopped the instance before the call reached it', false, 1, 2],
  ['is not repeated once it has reached the tool', true, 1, 1],
  ['is not repeated if no grant is the cause', false, 0, 1],
])('a call %s', async (_, ran, relaunches, expected) => {
  // Stand-ins for the gate and its grants, since a real restart seldom hits that moment.
  const grants = { relaunches: 0, handedOver: async () => undefined };
  const consent = { questions: new Questions(), record: { laterTools: [] } };
  let sent = 0;
  const answer = async () => {
    [sent, grants.relaunches] = [sent + 1, relaunches];
    return { result: { _meta: { 'acle/denial': { code: 'unreachable', ran } } } };
  };
  const session = new (WrappedSession as Loose)('', consent, grants, {});
  await session.around({ answer }).answer({ method: 'tools/call' }, new Exchange(() => undefined));
  expect(sent).toBe(expected);
});
