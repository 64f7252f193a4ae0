import { buffer } from 'node:stream/consumers';

import { Args, Flags } from '@oclif/core';

import { decodeText, readUserText } from '../../core/config/user-file.js';
import { AcleError, asAcleError } from '../../core/errors/errors.js';
import { type KeySet, keySet } from '../../core/identity/jws.js';
import { type PublicKey, publishedKeys } from '../../core/identity/keys.js';
import { readGateKeys, trustedKeys } from '../../core/identity/trusted-keys.js';
import { digestBytes } from '../../core/json/digest.js';
import { parseRelease, readManifestFile, readSigned } from '../../core/manifest/reference.js';
import { errorText } from '../../core/mcp/message.js';
import { type Hop, RECEIPT, verifyNested } from '../../core/receipt/receipt.js';
import {
  checkDemands,
  type Demands,
  isForAnother,
  readSavedReceipt,
  type SavedReceipt,
  verifySavedReceipt,
} from '../../core/receipt/saved.js';
import { Home } from '../../core/storage/home.js';
import { readCallArguments } from '../../ui/call-arguments.js';
import { AcleCommand } from '../../ui/command.js';
import { inGroup, valueFlag } from '../../ui/flags/define.js';
import { formatRows, print } from '../../ui/output.js';
import { receiptRows, resultText } from '../../ui/result-view.js';

export default class Verify extends AcleCommand {
  static override summary = 'Check a receipt offline, and show what it proves.';
  static override description =
    'FILE holds a receipt, or the output of "acle invoke --json", whose result is then checked too.';
  static override examples = [
    '<%= config.bin %> receipt verify call.json',
    '<%= config.bin %> receipt verify receipt.jws --key gate.jwks',
    '<%= config.bin %> receipt verify receipt.jws --manifest files.json --tool write_file --outcome ok',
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
    ...inGroup('DEMAND', {
      manifest: valueFlag(
        'F|NAME[@VERSION]',
        'The call ran under this manifest, or this sha256:… digest.',
      ),
      tool: valueFlag('NAME', 'It called this tool.'),
      args: valueFlag('JSON|@FILE', 'It had exactly these arguments.'),
      outcome: valueFlag('ok', 'It ended so: ok, tool_error or an error code.'),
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
    const demands = await demandsIn(flags);
    try {
      const home = flags.key === undefined ? await Home.open() : undefined;
      const keys = home
        ? await homeKeys(home, saved.jws)
        : keySet(...(await readGateKeys(flags.key ?? '')));
      const receipt = verifySavedReceipt(saved, keys);
      checkMessage(saved);
      checkDemands(receipt, demands);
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

async function demandsIn(flags: Partial<Record<keyof Demands, string>>): Promise<Demands> {
  const { manifest, tool, args, outcome } = flags;
  const digestOf = async (reference: string): Promise<string> => {
    if (/^sha256:[0-9a-f]{64}$/.test(reference)) return reference;
    const isName = parseRelease(reference) !== undefined;
    return digestBytes(
      isName
        ? (await readSigned(reference, await Home.open())).bytes
        : await readManifestFile(reference),
    );
  };
  return {
    tool,
    outcome,
    manifest: manifest === undefined ? undefined : await digestOf(manifest),
    args: args === undefined ? undefined : await readCallArguments(args),
  };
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
