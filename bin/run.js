#!/usr/bin/env node
// Runs the bundle that the build made. Node's modules are got without `import`, which would load
// every lazy part of them.
const fs = process.getBuiltinModule?.('node:fs');

const KEEP_MS = 5000;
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
  const sealOf = (data) => crc32(data, crc32(source));
  return {
    /** `files` is how many of acle's files that run had loaded. */
    read() {
      const kept = fs.readFileSync(file);
      const [seal, files, data] = [kept.readUInt32BE(0), kept.readUInt32BE(4), kept.subarray(8)];
      return seal === sealOf(data) ? { data, files } : undefined;
    },
    write(script, files) {
      fs.accessSync(distUrl, fs.constants.W_OK);
      const [head, data] = [Buffer.alloc(8), script.createCachedData()];
      head.writeUInt32BE(sealOf(data), 0);
      head.writeUInt32BE(files, 4);
      const draft = new URL(`${file}.${process.pid}`);
      try {
        fs.writeFileSync(draft, Buffer.concat([head, data]), { mode: 0o644 });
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
  const kept = ifPossible(cache.read);
  const script = new Script(source, { filename: bundle.href, cachedData: kept?.data });
  const [module, loaded] = [{}, { files: 0 }];
  script.runInThisContext()(module, createRequire(bundle), distUrl, (url) => import(url), loaded);
  let covered = script.cachedDataRejected === false ? kept.files : 0;
  /** Keeps what was compiled, if this run has gone further than any before it. */
  const keep = () => {
    if (loaded.files > covered) ifPossible(() => cache.write(script, loaded.files));
    covered = Math.max(covered, loaded.files);
  };
  return { cli: module.exports.cli, keep };
}

if (process.env.ACLE_DEBUG || !process.features.require_module) {
  // A stack trace then names each file. And Node 21 to 22.11 can't require the ES modules that the
  // bundle leaves out.
  await (await import('../dist/src/cli.js')).cli();
} else if (process.argv.length === 3 && process.argv[2] === '--help') {
  // The build has rendered the first page of help.
  console.log(fs.readFileSync(new URL('help.txt', distUrl), 'utf8').trimEnd());
} else {
  const { cli, keep } = loadBundle();
  setInterval(keep, KEEP_MS).unref();
  if ((await cli()) && !process.exitCode) keep();
}
