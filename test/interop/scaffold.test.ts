import { describe, expect, it } from 'vitest';

import { User } from '../support/cli.js';
import { lacks, SANDBOX } from '../support/programs.js';

describe.skipIf(lacks(...SANDBOX))('acle init --server', () => {
  it('makes a signed server that answers a high-risk call', async () => {
    const user = new User();
    await user.must(['init', '--server', 'My Notes']);
    const call = ['save_note', '--args', '{"title":"a","text":"b"}'];
    expect(await user.must(['invoke', ...call, '--config', 'My Notes/acle.yaml'])).toMatchObject({
      result: { content: [{ text: 'Saved a.' }] },
      receipt: expect.any(String),
    });
  });
});
