import { Flags } from '@oclif/core';

import { verifyExtract } from '../../../gate-runtime/audit/extract.js';
import { verifyAudit } from '../../../gate-runtime/audit/verify.js';
import { readWitnesses } from '../../../gate-runtime/audit/witnesses.js';
import { parseUserJson, readUserText } from '../../core/config/user-file.js';
import { AcleError } from '../../core/errors/errors.js';
import { type KeySet, keySet } from '../../core/identity/jws.js';
import { homeKey, publishedKeys } from '../../core/identity/keys.js';
import { readGateKeys } from '../../core/identity/trusted-keys.js';
import { stringifyJson } from '../../core/json/json.js';
import { Home } from '../../core/storage/home.js';
import { countEntries, describeEntry } from '../../ui/audit-view.js';
import { AcleCommand } from '../../ui/command.js';
import { auditFlags, chosenFolder } from '../../ui/flags/audit.js';
import { print, warn } from '../../ui/output.js';

const SHOWN = 20;
const FILES = { multiple: true, helpValue: 'FILE' } as const;

export default class Verify extends AcleCommand {
  static override summary = 'Check that no audit entry was edited, removed or reordered.';
  static override description =
    'Only a checkpoint or receipt that was kept elsewhere proves that the end is all there.';
  static override examples = [
    '<%= config.bin %> audit verify',
    '<%= config.bin %> audit verify --checkpoint checkpoints.txt --receipt call.json',
    '<%= config.bin %> audit verify --dir backup/audit --key gate.jwks',
  ];
  static override flags = {
    ...auditFlags,
    key: Flags.string({
      ...FILES,
      description: `Keys from "acle key show --gate", in place of this home's.`,
    }),
    checkpoint: Flags.string({ ...FILES, description: 'Checkpoints that the log must reach.' }),
    receipt: Flags.string({ ...FILES, description: 'Receipts whose entries the log must hold.' }),
    extract: Flags.string({
      description: 'Check what "acle audit export" wrote, in place of a log.',
      helpValue: 'FILE',
      exclusive: ['dir', 'checkpoint', 'receipt', 'partial'],
    }),
    partial: Flags.boolean({ description: 'Accept a log whose older files were archived.' }),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Verify);
    const folder = await chosenFolder(flags.dir);
    const keys = await gateKeys(flags.key);
    if (flags.extract !== undefined) return this.#extract(flags.extract, keys);
    const witnesses = [];
    for (const kind of ['checkpoint', 'receipt'] as const) {
      for (const path of flags[kind] ?? []) witnesses.push(await readWitnesses(path, kind, keys));
    }
    const gateKey = flags.key ? undefined : await homeKey(await Home.open(), 'gate');
    const options = { keys, gateKey, witnesses: witnesses.flat(), partial: flags.partial };
    const report = await verifyAudit(folder, options);
    const { chains, entries, unsigned, unknown, faults, notes } = report;
    if (faults.length > 0) {
      const advice = 'Keep the folder as it is, and compare it with a backup.';
      const message = ['The audit log does not verify.', ...some(faults), advice].join('\n');
      throw new AcleError('audit_invalid', message, report);
    }
    if (chains === 0) {
      const advice = "Run this with the gate's ACLE_HOME, or pass --dir.";
      throw new AcleError('input_unreadable', `There is no audit log in ${folder}. ${advice}`);
    }
    this.report(report, () => {
      for (const note of some(notes)) warn(note);
      if (unsigned > 0) {
        const cause = `Entries after a last checkpoint that could not be verified: ${unsigned}.`;
        warn(
          `${cause} Anyone could have written them. A later --receipt of their chain checks them.`,
        );
      }
      if (unknown > 0) {
        warn(`Calls with outcome unknown: ${unknown}. Run "acle audit show --outcome unknown".`);
      }
      const count = unsigned > 0 ? `${entries - unsigned} of ${entries}` : entries;
      print(`Verified ${count} entries in ${chains} chain${chains === 1 ? '' : 's'}.`);
    });
  }

  async #extract(path: string, keys: KeySet): Promise<void> {
    const extract = verifyExtract(
      await parseUserJson(await readUserText(path, 'extract'), path),
      keys,
    );
    const { entries, filter, time, unsigned } = extract;
    this.report({ ...extract }, () => {
      for (const entry of entries) print(describeEntry(entry));
      if (unsigned > 0)
        warn(`When this was signed, ${unsigned} entries of the log could not be verified.`);
      print(
        `Verified ${countEntries(entries.length)}, signed at ${time} as all that match ${stringifyJson(filter)}.`,
      );
    });
  }
}

async function gateKeys(paths: readonly string[] = []): Promise<KeySet> {
  if (paths.length === 0) return keySet(...(await publishedKeys(await Home.open(), 'gate')));
  const keys = [];
  for (const path of paths) keys.push(...(await readGateKeys(path)));
  return keySet(...keys);
}

function some(lines: readonly string[]): readonly string[] {
  if (lines.length <= SHOWN) return lines;
  return [...lines.slice(0, SHOWN), `And ${lines.length - SHOWN} more; --json lists them.`];
}
