#!/usr/bin/env node
// Writes oclif.manifest.json from the built commands. With it, a run loads only its own command.
import { renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

import { Config, Help, Plugin, settings } from '@oclif/core';

const root = fileURLToPath(new URL('..', import.meta.url));
settings.enableAutoTranspile = false;
const plugin = new Plugin({
  root,
  type: 'core',
  ignoreManifest: true,
  respectNoCacheDefault: true,
});
await plugin.load();

// oclif lists commands in the order that the file system gave them.
const commands = Object.entries(plugin.manifest.commands).sort(([a], [b]) => (a < b ? -1 : 1));
const manifest = { ...plugin.manifest, commands: Object.fromEntries(commands) };
const draft = join(root, 'dist', 'oclif.manifest.json');
writeFileSync(draft, `${JSON.stringify(manifest, null, 2)}\n`);
renameSync(draft, join(root, 'oclif.manifest.json'));

// What bin/run.js prints for --help. The VERSION section would name the machine of the build.
const page = new Help(await Config.load(root), { maxWidth: 100, stripAnsi: true });
let help = '';
page.log = (text = '') => (help += `${text}\n`);
await page.showHelp([]);
writeFileSync(join(root, 'dist', 'help.txt'), help.replace(/^VERSION\n.*\n\n/m, ''));
