import { Errors, run, settings } from '@oclif/core';

import { AcleError } from '../core/base/errors.js';
import { reportFailure } from './output.js';

/** Runs the command line. Commands report their own failures; this catches an unknown command. */
export async function main(entryUrl: string): Promise<void> {
  settings.enableAutoTranspile = false;
  // A reader that leaves early, such as `head`, is no failure.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => undefined);
  const argv = process.argv.slice(2);
  try {
    await run(argv, entryUrl);
  } catch (error) {
    if (error instanceof Errors.ExitError) return;
    const failure =
      error instanceof Errors.CLIError
        ? new AcleError('usage', `${error.message}. Run "acle --help" for the commands.`)
        : error;
    reportFailure(failure, argv.includes('--json'));
  }
}
