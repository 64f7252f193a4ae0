import { cpSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, it } from 'vitest';

import { ROOT, User } from './support/cli.js';

/** What one gate and its caller kept of one call. The key was made for this sample alone. */
const CALL = join(ROOT, 'test', 'vectors', 'call');

describe('what format 1 stored of a call', () => {
  const user = new User();
  cpSync(join(CALL, 'throwaway-home'), user.home, { recursive: true });

  it("opens: the gate's key, the lease, the receipt and the audit log", async () => {
    const { stdout: lease } = await user.run(['lease', 'inspect', join(CALL, 'lease-1.jws')]);
    const { receipt } = await user.must(['receipt', 'verify', join(CALL, 'receipt-1.json')]);
    expect(receipt).toMatchObject({ format: 1, tool: 'run_report', outcome: 'ok' });
    expect(lease).toContain(receipt.lease.id);
    await user.must(['audit', 'verify', '--key', join(CALL, 'gate.jwks')]);
    expect((await user.run(['audit', 'show'])).stdout).toContain('run_report');
  });

  it('is not shown as empty for a misspelt filter', async () => {
    const show = (...filter: string[]) => user.run(['audit', 'show', ...filter]);
    const [outcome, event, known] = await Promise.all([
      show('--outcome', 'unkown'),
      show('--event', 'denail'),
      show('--outcome', 'tool_drifted', '--event', 'denial'),
    ]);
    expect([outcome.exitCode, event.exitCode, known.exitCode]).toEqual([2, 2, 0]);
    expect(outcome.stderr).toContain('Did you mean "unknown"');
  });
});
