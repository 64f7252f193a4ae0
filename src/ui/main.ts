import { type Command, Config, Errors, run, settings } from '@oclif/core';

import { PACKAGE_ROOT } from '../core/platform/package.js';
import { reportFailure } from './output.js';
import { unknownCommand } from './usage.js';

const LAST_LINES_MS = 1000;

/**
 * Runs the command line, and gives the id of the command that ran. Commands report their own
 * failures; this catches an unknown command.
 * @param load stands in for oclif's own loader, which can't see into a bundle
 */
export async function main(
  load: (id: string) => Promise<Command.Class>,
): Promise<string | undefined> {
  settings.enableAutoTranspile = false;
  // A reader that leaves early, such as `head`, is no failure.
  for (const stream of [process.stdout, process.stderr]) stream.on('error', () => undefined);
  const typed = process.argv.slice(2);
  const argv = typed[0] === 'help' ? [...typed.slice(1), '--help'] : typed;
  const config = await Config.load({ root: PACKAGE_ROOT, userPlugins: false, devPlugins: false });
  let ran: string | undefined;
  for (const plugin of config.plugins.values()) {
    plugin.findCommand = async (id) => Object.assign(await load((ran = id)), { id });
  }
  try {
    await run(argv, config);
  } catch (error) {
    if (error instanceof Errors.ExitError) return undefined;
    const failure = error instanceof Errors.CLIError ? unknownCommand(argv, config) : error;
    reportFailure(failure, argv.includes('--json'));
  }
  // Lines that nobody reads would keep the process alive for good. Data on stdout is waited for.
  const leave = (): void => {
    if (process.stdout.writableLength === 0 && process.stderr.writableLength > 0) process.exit();
  };
  setInterval(leave, LAST_LINES_MS).unref();
  return ran;
}
