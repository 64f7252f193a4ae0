import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { describe, expect, test } from 'vitest';

import { readConfig } from '../gate-runtime/process/config.js';
import { loadSecrets } from '../gate-runtime/process/secrets.js';
import { readCalls } from '../src/authoring/learn/calls-file.js';
import { homeKey } from '../src/core/identity/keys.js';
import { loadManifest } from '../src/core/manifest/load.js';
import { formatManifest } from '../src/core/manifest/parse.js';
import { signManifestFile } from '../src/core/manifest/sign.js';
import { loadPolicy } from '../src/core/policy/load.js';
import { readSavedReceipt } from '../src/core/receipt/saved.js';
import { Home } from '../src/core/storage/home.js';
import { readCallArguments } from '../src/ui/call-arguments.js';
import { scratch } from './support/cli.js';
import { sampleManifest } from './support/manifests.js';

const folder = join(scratch(), 'Mes données (1)');
mkdirSync(folder);
const home = await Home.open(scratch());
const manifest = sampleManifest({ description: 'Taux de change, très précis.' });

const FILES = {
  manifest: {
    text: formatManifest(manifest),
    async read(path: string) {
      await signManifestFile(path, await homeKey(home, 'manifest'));
      return (await loadManifest(path, home)).manifest;
    },
  },
  policy: {
    text: 'format: 1\nid: fx\nversion: 1\ntools:\n  convert:\n    arguments:\n      /from: { under: /srv/Mes données }\n',
    read: async (path: string) => (await loadPolicy(path, 'provider', manifest)).ref,
  },
  config: {
    text: 'format: 1\nmanifest: à moi.json\nenv:\n  NOTE: |\n    été\n    hiver\n',
    read: readConfig,
  },
  arguments: {
    text: '{\n  "path": "/srv/Mes données/é.txt",\n  "n": 1.50\n}\n',
    read: (path: string) => readCallArguments(`@${path}`),
  },
  calls: {
    text: '{"name": "read", "arguments": {"path": "é.txt"}}\n{"name": "list"}\n',
    read: readCalls,
  },
};

function readAs(kind: keyof typeof FILES, content: string | Buffer): Promise<unknown> {
  const path = join(folder, `${kind} é`);
  writeFileSync(path, content);
  return FILES[kind].read(path);
}

const crlf = (text: string) => text.replaceAll('\n', '\r\n');

describe.each(Object.keys(FILES) as (keyof typeof FILES)[])('a file of %s', (kind) => {
  const { text } = FILES[kind];

  test.each<[string, string | Buffer]>([
    ['a BOM and CRLF', `\ufeff${crlf(text)}`],
    ["PowerShell's UTF-16", Buffer.from(`\ufeff${crlf(text)}`, 'utf16le')],
    ['big-endian UTF-16', Buffer.from(`\ufeff${text}`, 'utf16le').swap16()],
  ])('with %s reads as the clean one, and is left as it is', async (_, content) => {
    const clean = await readAs(kind, text);
    expect(await readAs(kind, content)).toEqual(clean);
    expect(readFileSync(join(folder, `${kind} é`))).toEqual(Buffer.from(content));
  });

  test.each<[string, string | Buffer]>([
    ['Save it as UTF-8', Buffer.from(text, 'latin1')],
    ['no byte order mark', Buffer.from(text.replace(/[^\0-~]/g, 'e'), 'utf16le')],
    ['Markdown fence', `\`\`\`\n${text}\`\`\`\n`],
    ['no-break', text.replace(': ', ':\u00a0')],
  ])('that is spoilt says "%s"', async (words, content) => {
    await expect(readAs(kind, content)).rejects.toThrow(words);
  });
});

test.each<[keyof typeof FILES, string, string]>([
  ['arguments', '{"a": 1,\n}', ':2:1: a comma follows the last item'],
  ['arguments', '{“a”: 1}', 'straight double quotes'],
  ['arguments', '{a:1}', 'a shell may have removed'],
  ['arguments', '// note\n{}', 'no comments'],
  ['arguments', '{"a": NaN}', 'no NaN'],
  ['arguments', '{"a": True}', 'true, false and null'],
  ['arguments', '{"a": "C:\\Users"}', 'must be doubled'],
  ['calls', '[{"arguments": {}}]', 'names no tool'],
  ['calls', '[{"name": "a", "arguments": "{}"}]', 'arguments that are no object'],
  ['config', 'format: "1"', 'without quotes'],
  ['manifest', FILES.manifest.text.replace('"format": 1', '"format": 1.0'), 'decimal point'],
])('a slip in a file of %s is named (%#)', async (kind, content, words) => {
  await expect(readAs(kind, content)).rejects.toThrow(words);
});

test('a saved receipt in a Markdown fence is named as such', async () => {
  const fenced = readSavedReceipt('```json\n{"receipt": "a.b.c"}\n```', 'call.json');
  await expect(fenced).rejects.toThrow('call.json:1:1: a Markdown fence');
});

describe("a secret's file", () => {
  const server = { secrets: { FX_KEY: { endpoints: ['api.fx.test:443'] } } };
  async function read(content: string | Buffer) {
    const path = join(folder, 'secret');
    writeFileSync(path, content);
    const settings = { secretFiles: { FX_KEY: path } };
    return (await loadSecrets(settings, sampleManifest({ server }), { env: {} }))[0].value;
  }

  test.each([' c2VjcmV0IQ== \r\n', Buffer.from('\ufeffc2VjcmV0IQ==\r\n', 'utf16le')])(
    'gives the value alone (%#)',
    async (content) => expect(await read(content)).toBe('c2VjcmV0IQ=='),
  );

  test.each([
    ['FX_KEY=hunter22\n', 'its name'],
    ['export FX_KEY="hunter22"\n', 'its name'],
    ['"hunter22" \r\n', 'quotes'],
  ])('that holds %j is refused, and not repeated', async (content, words) => {
    await expect(read(content)).rejects.toThrow(new RegExp(`^(?!.*hunter).*has ${words} in it`));
  });
});

test.each(['""', '{"text": ""}', '{"text": null}'])('a call may not expect %s', async (given) => {
  const line = `{"name": "list", "expect": ${given}}`;
  await expect(readAs('calls', line)).rejects.toThrow(/Call 1 .* expects no text/);
});
