import { symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, it } from 'vitest';

import { ROOT, User } from '../support/cli.js';
import { gated, sdkClient, survey } from '../support/peers.js';
import { lacks, SANDBOX } from '../support/programs.js';

const SERVER = `
import { McpServer } from '@modelcontextprotocol/server';
import { serveStdio } from '@modelcontextprotocol/server/stdio';

serveStdio(() => {
  const server = new McpServer({ name: 'newer', version: '1.0.0' });
  server.registerTool('greet', {}, () => ({ content: [{ type: 'text', text: 'Hello.' }] }));
  return server;
});
`;

describe.skipIf(lacks(...SANDBOX))("a server on the SDK's newer line", () => {
  it('looks the same through acle, to a client of either era', async () => {
    const user = new User();
    symlinkSync(join(ROOT, 'node_modules'), user.path('node_modules'));
    writeFileSync(user.path('server.mjs'), SERVER);
    const direct = [process.execPath, 'server.mjs'];
    const throughAcle = await gated(user, ['--', ...direct]);
    for (const line of ['1', '2 auto'] as const) {
      const seenBy = async (argv: string[]) =>
        survey(await sdkClient(line, user, argv), [['greet']]);
      const seen = await seenBy(throughAcle);
      expect(seen.results).toMatchObject([{ content: [{ text: 'Hello.' }] }]);
      expect(seen).toEqual(await seenBy(direct));
    }
  });
});
