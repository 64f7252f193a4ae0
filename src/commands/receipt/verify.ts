import { buffer } from 'node:stream/consumers';

import { Args, Flags } from '@oclif/core';

import { AcleError, asAcleError } from '../../core/base/errors.js';
import { Home } from '../../core/base/home.js';
import { decodeText, parseUserJson, readUserText } from '../../core/base/user-file.js';
import { type KeySet, keySet } from '../../core/identity/jws.js';
import { publishedKeys } from '../../core/identity/key-rotation.js';
import { keysForRole, trustedKeys } from '../../core/identity/trusted-keys.js';
import { RECEIPT } from '../../core/receipt/receipt.js';
import { readSavedReceipt, verifySavedReceipt } from '../../core/receipt/saved.js';
import { AcleCommand } from '../../ui/command.js';
import { print } from '../../ui/output.js';
import { receiptRows } from '../../ui/result-view.js';
import { formatRows } from '../../ui/rows.js';

export default class Verify extends AcleCommand {
  static override summary = 'Check a receipt offline, and show what it proves.';
  static override description =
    'FILE holds a receipt, or the output of "acle invoke --json", whose result is then checked too.';
  static override examples = [
    '<%= config.bin %> receipt verify call.json',
    '<%= config.bin %> receipt verify receipt.jws --key gate.jwks',
  ];
  static override args = {
    file: Args.string({
      required: true,
      ignoreStdin: true,
      description: 'A file, or - for standard input.',
    }),
  };
  static override flags = {
    key: Flags.string({
      description:
        'What "acle key show --gate" printed. Default: this home\'s keys and those it has pinned.',
      helpValue: 'JWKS',
    }),
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Verify);
    const source = args.file === '-' ? 'standard input' : args.file;
    const text =
      args.file === '-'
        ? decodeText(await buffer(process.stdin), source)
        : await readUserText(source, 'receipt');
    const saved = await readSavedReceipt(text, source);
    try {
      const keys = flags.key === undefined ? await homeKeys(saved.jws) : await keysIn(flags.key);
      const receipt = verifySavedReceipt(saved, keys);
      const resultChecked = saved.answer !== undefined;
      this.report({ receipt, resultChecked }, () => {
        print(`The receipt is valid${resultChecked ? ', and so is the result beside it' : ''}.`);
        print(formatRows(receiptRows(receipt)));
      });
    } catch (error) {
      const { code, message } = asAcleError(error);
      if (code !== 'receipt_invalid') throw error;
      const advice = message.includes('not trusted')
        ? "Give the gate's keys with --key."
        : 'Do not rely on it.';
      throw new AcleError(code, `${source}: ${message} ${advice}`);
    }
  }
}

async function keysIn(path: string): Promise<KeySet> {
  const jwks = await parseUserJson(await readUserText(path, 'key set'), path);
  return keySet(...(await keysForRole(jwks, 'gate', path)));
}

/** A pinned key counts only for the gate that it was pinned for. */
async function homeKeys(jws: string): Promise<KeySet> {
  const [home, { iss }] = [await Home.open(), RECEIPT.peek(jws)];
  const pinned =
    /^https?:\/\//.test(iss) && URL.canParse(iss) ? await trustedKeys(home, 'gate', iss) : [];
  return keySet(...(await publishedKeys(home, 'gate')), ...pinned);
}
