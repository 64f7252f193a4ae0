#!/usr/bin/env node
// Writes oclif.manifest.json, or with --check fails if it is stale and leaves it as it was.
import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const FILE = 'oclif.manifest.json';

process.chdir(fileURLToPath(new URL('..', import.meta.url)));
const before = existsSync(FILE) ? readFileSync(FILE, 'utf8') : undefined;
execFileSync(process.execPath, ['node_modules/oclif/bin/run.js', 'manifest'], {
  stdio: ['ignore', 'ignore', 'inherit'],
});

// oclif lists commands in the order that the file system gave them.
const manifest = JSON.parse(readFileSync(FILE, 'utf8'));
const commands = Object.entries(manifest.commands).sort(([a], [b]) => (a < b ? -1 : 1));
manifest.commands = Object.fromEntries(commands);
const current = `${JSON.stringify(manifest, null, 2)}\n`;

const kept = process.argv.includes('--check') ? before : current;
if (kept === undefined) rmSync(FILE);
else writeFileSync(FILE, kept);
if (kept !== current) {
  console.error(`${FILE} is stale. Run "npm run manifest" and commit it.`);
  process.exitCode = 1;
}
