import { Args, Config, Flags, Parser } from '@oclif/core';
import { describe, expect, it } from 'vitest';

import { readManifestFile } from '../../src/core/manifest/reference.js';
import { unknownCommand, usageError } from '../../src/ui/usage.js';
import { ROOT } from '../support/cli.js';

describe('a mistyped command line', () => {
  it.each([
    ['manfest sign f.json', 'There is no command "manfest". Did you mean "manifest"?'],
    ['manifest sgn f.json', '"acle manifest" has no command "sgn". Did you mean "sign"'],
    ['flow clear nightly', '"acle flow clear" takes no argument such as "nightly".'],
    ['sign f.json', 'Did you mean "manifest sign"?'],
    ['--json invoke', 'Put the command first.'],
  ])('%s', async (line, expected) => {
    expect(unknownCommand(line.split(' '), await Config.load(ROOT)).message).toContain(expected);
  });

  const flags = {
    args: Flags.string(),
    port: Flags.string(),
    env: Flags.string({ multiple: true }),
  };
  async function refusal(argv: string[]) {
    const args = { tool: Args.string({ required: true, ignoreStdin: true }) };
    const error = await Parser.parse(argv, { args, flags }).catch((thrown) => thrown);
    return usageError(error, 'invoke', Object.keys(flags)).message;
  }

  it('gets the near flag, or the missing "--"', async () => {
    expect(await refusal(['echo', '--arg', '{}'])).toContain('Did you mean "--args"?');
    expect(await refusal(['echo', 'node', 'a.js'])).toContain('goes last, after "--"');
    expect(await refusal(['echo', 'npx', '-y', 'a'])).toContain('goes last, after "--"');
  });

  it('is not told to put an argument after "--"', async () => {
    expect(await refusal([])).toMatch(/^Missing 1 required arg:\ntool\s+Run "acle invoke --help"/);
  });

  it('is told how to get a published manifest as a file', async () => {
    await expect(readManifestFile('com.example/fx')).rejects.toThrow('registry pull');
    await expect(readManifestFile('missing/fx.json')).rejects.toThrow('manifest init');
  });
});
