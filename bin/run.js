#!/usr/bin/env node
// Runs the bundle that the build made. Node's modules are got without `import`, which would load
// every lazy part of them.
const fs = process.getBuiltinModule('node:fs');

const SETTLED_MS = 3000;
const distUrl = new URL('../dist/', import.meta.url);

/**
 * What V8 compiled in an earlier run of this command. That is code, so it is kept only in acle's own
 * install, and an install that can't be written to goes without.
 */
function codeCache(source) {
  const { crc32 } = process.getBuiltinModule('node:zlib');
  const command = /^[a-z]+$/.exec(process.argv[2])?.[0];
  const file = new URL(`${command}.${process.version}.cache`, distUrl);
  // V8 notices neither another source of the same length nor damaged code.
  const seal = (data) => crc32(data, crc32(source)).toString(16).padStart(8, '0');
  return {
    read() {
      const kept = fs.readFileSync(file);
      const data = kept.subarray(8);
      return kept.toString('latin1', 0, 8) === seal(data) ? data : undefined;
    },
    write(script) {
      fs.accessSync(distUrl, fs.constants.W_OK);
      const [data, draft] = [script.createCachedData(), new URL(`${file}.${process.pid}`)];
      try {
        fs.writeFileSync(draft, Buffer.concat([Buffer.from(seal(data)), data]), { mode: 0o644 });
        fs.renameSync(draft, file);
      } finally {
        fs.rmSync(draft, { force: true });
      }
    },
  };
}

function ifPossible(work) {
  try {
    return work();
  } catch {
    return undefined;
  }
}

function loadBundle() {
  const { Script } = process.getBuiltinModule('node:vm');
  const { createRequire } = process.getBuiltinModule('node:module');
  const bundle = new URL('acle.bundle.js', distUrl);
  const source = fs.readFileSync(bundle, 'utf8');
  const cache = codeCache(source);
  const script = new Script(source, { filename: bundle.href, cachedData: ifPossible(cache.read) });
  const module = {};
  script.runInThisContext()(module, createRequire(bundle), distUrl, (url) => import(url));
  let isKept = script.cachedDataRejected === false;
  const keep = () => {
    if (!isKept) ifPossible(() => cache.write(script));
    isKept = true;
  };
  return { cli: module.exports.cli, keep };
}

if (process.argv.length === 3 && process.argv[2] === '--help') {
  // The build has rendered the first page of help.
  console.log(fs.readFileSync(new URL('help.txt', distUrl), 'utf8').trimEnd());
} else if (process.env.ACLE_DEBUG) {
  // So that a stack trace names each file.
  await (await import('../dist/src/cli.js')).cli();
} else {
  const { cli, keep } = loadBundle();
  setTimeout(keep, SETTLED_MS).unref();
  if ((await cli()) && !process.exitCode) keep();
}
