import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';
import { beforeAll, describe, expect, it } from 'vitest';

import { ROOT, User } from '../support/cli.js';
import { gated, LAUNCHES, withoutReceipt } from '../support/peers.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { pythonEnv } from '../support/tools.js';

const SERVER = join(ROOT, 'test/fixtures/python-server/server.py');
const CLIENT = join(ROOT, 'test/fixtures/python-client/client.py');
/** By the client's mode. Its "auto" would fall back whenever a busy machine starts slowly. */
const STATELESS = '2026-07-28';
const REVISIONS: Record<string, string> = { legacy: '2025-11-25', [STATELESS]: STATELESS };

describe.skipIf(lacks('python3', ...SANDBOX))('the Python SDK', { timeout: 900_000 }, () => {
  const user = new User();
  const direct: Record<string, object> = {};
  let python: string;

  async function see(mode: string, argv: string[]) {
    const { stdout } = await execa(python, [CLIENT, mode, ...argv], {
      cwd: user.cwd,
      env: user.env,
    });
    const { results, ...seen } = JSON.parse(stdout);
    const receipts = results.map(({ _meta }: { _meta?: Record<string, string> }) => {
      return _meta?.['acle/receipt'];
    });
    return { seen: { ...seen, results: results.map(withoutReceipt) }, receipts };
  }

  beforeAll(async () => {
    ({ python } = await pythonEnv('mcp>=2'));
    for (const mode in REVISIONS) direct[mode] = (await see(mode, [python, SERVER])).seen;
  }, 900_000);

  it.each([
    ['stdio', [], [], ['legacy', STATELESS]],
    ['Streamable HTTP', ['--port', '8000'], ['streamable-http', '8000'], ['legacy', STATELESS]],
    ['HTTP+SSE', ['--port', '8000', '--path', '/sse'], ['sse', '8000'], ['legacy']],
  ])('calls its own server on %s, and gets a receipt', async (name, flags, args, modes) => {
    const connect = await gated(user, [...flags, '--', python, SERVER, ...args]);
    for (const mode of modes) {
      for (let launch = 0; launch < (name === 'stdio' ? LAUNCHES : 1); launch += 1) {
        const { seen, receipts } = await see(mode, connect);
        expect(seen).toEqual(direct[mode]);
        expect(seen).toMatchObject({ revision: REVISIONS[mode], progress: [[1, 2]] });
        expect(seen.exact).toContain("'account': 9007199254740993, 'cents': 1.0");
        expect(seen.results[1].structuredContent).toEqual({ result: 'Closed: moving' });
        writeFileSync(user.path('receipt.jws'), receipts[0]);
      }
    }
    const verified = JSON.stringify(await user.must(['receipt', 'verify', 'receipt.jws']));
    expect(verified).toContain('"tool":"transfer","risk":"high"');
  });
});
