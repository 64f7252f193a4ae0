import { createInterface } from 'node:readline';
import { Writable } from 'node:stream';

import { AcleError } from '../core/errors/errors.js';
import { printable } from '../core/text/text.js';

export function canAsk(): boolean {
  return process.stdin.isTTY && process.stderr.isTTY;
}

/** Anything but a yes is a no. */
export async function askYes(question: string): Promise<boolean> {
  return /^y(es)?$/i.test((await readLine(`${question} [y/N] `, process.stderr)).trim());
}

/** From ACLE_KEY_PASSPHRASE, or typed without an echo. Never a flag, which `ps` would show. */
export async function askPassphrase(path: string): Promise<string> {
  const given = process.env['ACLE_KEY_PASSPHRASE'];
  if (given !== undefined) return given;
  if (!canAsk()) throw new AcleError('usage', `${path} is encrypted. Set ACLE_KEY_PASSPHRASE.`);
  return askText(`Passphrase for ${path}: `, true);
}

/** One line. A secret is typed without an echo. */
export async function askText(question: string, isSecret: boolean): Promise<string> {
  if (!isSecret) return readLine(question, process.stderr);
  process.stderr.write(printable(question));
  const secret = await readLine('', new Writable({ write: (_chunk, _encoding, done) => done() }));
  process.stderr.write('\n');
  return secret;
}

function readLine(prompt: string, output: NodeJS.WritableStream): Promise<string> {
  const lines = createInterface({ input: process.stdin, output, terminal: true });
  return new Promise((resolve, reject) => {
    lines.on('close', () => reject(new AcleError('cancelled', 'Cancelled. Nothing was changed.')));
    lines.question(printable(prompt), (answer) => {
      resolve(answer);
      lines.close();
    });
  });
}

/** Whether a full-screen view can be shown. ink draws nothing live where it finds CI set. */
export function canDraw(): boolean {
  const { stdin, stdout, env } = process;
  const inCi = ['CI', 'CONTINUOUS_INTEGRATION'].some(
    (name) => !['0', 'false', undefined].includes(env[name]),
  );
  return stdin.isTTY && stdout.isTTY && env['TERM'] !== 'dumb' && !inCi;
}
