import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';

import { AuditChain, type AuditOptions } from '../../gate-runtime/audit/chain.js';
import { auditFolder, listChains } from '../../gate-runtime/audit/files.js';
import { type Filter, history } from '../../gate-runtime/audit/history.js';
import { verifyAudit, type VerifyOptions } from '../../gate-runtime/audit/verify.js';
import { keySet } from '../../src/core/identity/jws.js';
import { homeKey } from '../../src/core/identity/keys.js';
import { Home } from '../../src/core/storage/home.js';
import { ROOT, scratch } from './cli.js';

/** A home's audit log, to write, read and tamper with. */
export async function auditLog(root = scratch()) {
  const home = await Home.open(root);
  const [folder, key] = [auditFolder(home), await homeKey(home, 'gate')];
  const segments = async () => (await listChains(folder)).flatMap((chain) => chain.segments);
  return {
    home,
    folder,
    key,
    segments,
    open: (options: AuditOptions = {}, clock = Date.now) =>
      AuditChain.open(home, {}, clock, { checkpointMs: 3_600_000, ...options }),
    verify: (options: Partial<VerifyOptions> = {}) =>
      verifyAudit(folder, { keys: keySet(key), ...options }),
    async rows(filter: Filter = {}) {
      const rows = [];
      for await (const row of history(folder, filter)) rows.push(row);
      return rows;
    },
    /** Changes the lines of the first file. */
    async edit(change: (lines: string[]) => string[]) {
      const [path] = await segments();
      const lines = change(readFileSync(path, 'utf8').split('\n').slice(0, -1));
      writeFileSync(path, lines.map((line) => `${line}\n`).join(''));
    },
  };
}

/** Node's arguments for a process that opens `chain` in ACLE_HOME and then runs `body`. */
export function writerProcess(body: string, options: AuditOptions = {}) {
  const built = (path: string) => pathToFileURL(join(ROOT, 'dist', path)).href;
  const script = `
    import fs from 'node:fs';
    import { AuditChain } from '${built('gate-runtime/audit/chain.js')}';
    import { Home } from '${built('src/core/storage/home.js')}';
    const chain = await AuditChain.open(await Home.open(), {}, Date.now, ${JSON.stringify(options)});
    ${body}`;
  return ['--input-type=module', '-e', script];
}
