#!/usr/bin/env node
// The build has rendered the first page of help, since oclif takes long to load.
if (process.argv.length === 3 && process.argv[2] === '--help') {
  const { readFileSync } = await import('node:fs');
  console.log(readFileSync(new URL('../dist/help.txt', import.meta.url), 'utf8').trimEnd());
} else {
  const { main } = await import('../dist/src/ui/main.js');
  await main(import.meta.url);
}
