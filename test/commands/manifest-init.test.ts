import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, it } from 'vitest';

import { ROOT } from '../support/cli.js';
import { Operator } from '../support/operator.js';
import { lacks, SANDBOX } from '../support/programs.js';

describe.skipIf(lacks(...SANDBOX))("a draft beside a gate's settings", () => {
  it.each([
    ['gate.yaml', ['--config', 'gate.yaml', '--server', 'a']],
    ['acle.yaml', ['--out', 'm.json', '--', 'node', 'notes.mjs']],
  ])('pins the code, and no secret or policy that %s names', async (config, flags) => {
    const author = new Operator();
    const command = ['node', 'notes.mjs'];
    const servers = {
      a: { manifest: 'm.json', command },
      b: { manifest: 'b.json', command, policy: 'rules', secretFiles: { KEY: 'key.txt' } },
    };
    const files = {
      'notes.mjs': readFileSync(join(ROOT, 'test/support/servers/notes.mjs'), 'utf8'),
      'package.json': '{"name": "platform", "version": "1.0.0"}',
      'words.yaml': 'id: words\nversion: 1\n',
      'spare.yaml': 'format: 1\nid: spare\nversion: 1\n',
      ...{ rules: '{"format": 1}', 'key.txt': 'made-up' },
      [config]: JSON.stringify({ format: 1, servers }),
    };
    for (const [name, text] of Object.entries(files)) writeFileSync(author.path(name), text);
    await author.must(['manifest', 'init', ...flags]);
    expect(author.manifest.workload.files).toEqual(['notes.mjs', 'package.json', 'words.yaml']);
  });
});
