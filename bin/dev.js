#!/usr/bin/env node
// Runs the CLI after bringing the build up to date. The gate starts helpers from `dist/`, so it
// cannot run from the TypeScript sources.
import { execFileSync } from 'node:child_process';

execFileSync('npm', ['run', '--silent', 'build'], {
  cwd: new URL('..', import.meta.url),
  stdio: ['ignore', 2, 2],
});
await import('./run.js');
