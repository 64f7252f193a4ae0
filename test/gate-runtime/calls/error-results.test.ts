import { expect, it } from 'vitest';

import { gateFor, said, Script, tool } from '../../support/script.js';
import { calling, HttpCaller } from '../../support/wire.js';

it.each([
  [{ price: 1, account: 'private' }, undefined],
  [{ price: 'private' }, undefined],
  [{ price: 1 }, { price: 1 }],
  [undefined, undefined],
])('an error with the structured content %j keeps its text and %j', async (sent, kept) => {
  const script = new Script();
  const outputSchema = { type: 'object', properties: { price: { type: 'number' } } };
  script.tools = [tool('low', { outputSchema })];
  script.on['tools/call'] = () => ({ ...said('sold out'), structuredContent: sent, isError: true });
  const gate = await gateFor(script);
  const { result } = await new HttpCaller(gate.url).post(calling('low'));
  expect(result).toEqual({ ...said('sold out'), isError: true, structuredContent: kept });
  expect(gate.logged.join().includes('output_invalid')).toBe(sent !== undefined && !kept);
});
