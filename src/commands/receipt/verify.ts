import { buffer } from 'node:stream/consumers';

import { Args, Flags } from '@oclif/core';

import { decodeText, readUserText } from '../../core/config/user-file.js';
import { AcleError, asAcleError } from '../../core/errors/errors.js';
import { type KeySet, keySet } from '../../core/identity/jws.js';
import { type PublicKey, publishedKeys } from '../../core/identity/keys.js';
import { readGateKeys, trustedKeys } from '../../core/identity/trusted-keys.js';
import { errorText } from '../../core/mcp/message.js';
import { type Hop, RECEIPT, verifyNested } from '../../core/receipt/receipt.js';
import {
  isForAnother,
  readSavedReceipt,
  type SavedReceipt,
  verifySavedReceipt,
} from '../../core/receipt/saved.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { formatRows, print } from '../../ui/output.js';
import { receiptRows, resultText } from '../../ui/result-view.js';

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
      const home = flags.key === undefined ? await Home.open() : undefined;
      const keys = home
        ? await homeKeys(home, saved.jws)
        : keySet(...(await readGateKeys(flags.key ?? '')));
      const receipt = verifySavedReceipt(saved, keys);
      checkMessage(saved);
      const upstream = await verifyNested(receipt, async (url) => (home ? pinned(home, url) : []));
      const resultChecked = saved.answer !== undefined;
      this.report({ receipt, resultChecked, upstream }, () => {
        const result = resultChecked
          ? ', and so is the result beside it'
          : '. No result was checked';
        print(`The receipt is valid${result}.`);
        print(formatRows(receiptRows(receipt)));
        upstream.forEach(showHop);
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

/** For a tool's error, `invoke --json` repeats the answer's text as `message`. */
function checkMessage({ answer, ending }: SavedReceipt): void {
  if (answer === undefined || ending?.message === undefined) return;
  const text = answer.error ? errorText(answer.error) : resultText(answer.result);
  if (ending.message !== text) throw isForAnother('message');
}

async function homeKeys(home: Home, jws: string): Promise<KeySet> {
  const own = await publishedKeys(home, 'gate');
  return keySet(...own, ...(await pinned(home, RECEIPT.peek(jws).iss)));
}

/** A pinned key counts only for the gate that it was pinned for. */
async function pinned(home: Home, url: string): Promise<readonly PublicKey[]> {
  return /^https?:\/\//.test(url) && URL.canParse(url) ? trustedKeys(home, 'gate', url) : [];
}

function showHop({ receipt, key }: Hop): void {
  const whose = key === 'pinned' ? 'that you pinned' : 'that the gate above vouches for';
  print(`\nIt holds the receipt of an upstream gate, signed by a key ${whose}.`);
  print(formatRows(receiptRows(receipt)));
}
