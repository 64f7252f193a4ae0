import { Config, Errors, run, settings } from '@oclif/core';

import { reportFailure } from './output.js';
import { unknownCommand } from './usage.js';

const LAST_LINES_MS = 1000;

/** Runs the command line. Commands report their own failures; this catches an unknown command. */
export async function main(entryUrl: string): Promise<void> {
  settings.enableAutoTranspile = false;
  // A reader that leaves early, such as `head`, is no failure.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => undefined);
  const typed = process.argv.slice(2);
  const argv = typed[0] === 'help' ? [...typed.slice(1), '--help'] : typed;
  try {
    await run(argv, entryUrl);
  } catch (error) {
    if (error instanceof Errors.ExitError) return;
    const failure =
      error instanceof Errors.CLIError ? unknownCommand(argv, await Config.load(entryUrl)) : error;
    reportFailure(failure, argv.includes('--json'));
  }
  // Lines that nobody reads would keep the process alive for good. Data on stdout is waited for.
  const leave = (): void => {
    if (process.stdout.writableLength === 0 && process.stderr.writableLength > 0) process.exit();
  };
  setInterval(leave, LAST_LINES_MS).unref();
}
