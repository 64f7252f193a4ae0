import { Command, Errors, Flags } from '@oclif/core';

import type { AcleError } from '../core/errors/errors.js';
import type { JsonObject } from '../core/json/json.js';
import { printJson, reportFailure } from './output.js';
import { usageError } from './usage.js';

/** What every command shares: `--json`, one way to fail, and the words after `--`. */
export abstract class AcleCommand extends Command {
  static override baseFlags = {
    json: Flags.boolean({ description: 'Print one JSON object on stdout.', helpGroup: 'GLOBAL' }),
  };

  /** The server's command line. It is cut off before parsing, so its flags are never ours. */
  protected readonly serverCommand: readonly string[] = this.argv.includes('--')
    ? this.argv.splice(this.argv.indexOf('--')).slice(1)
    : [];

  protected get json(): boolean {
    return this.argv.includes('--json');
  }

  /** Ends a command: `data` with `--json`, and otherwise whatever `render` prints. */
  protected report(data: JsonObject, render: () => void): void {
    if (this.json) printJson({ ok: true, ...data });
    else render();
  }

  protected override catch(error: Error): Promise<void> {
    reportFailure(error instanceof Errors.CLIError ? this.#usageError(error) : error, this.json);
    return Promise.resolve();
  }

  #usageError(error: Error): AcleError {
    return usageError(error, this.id ?? '', Object.keys({ ...this.ctor.flags }));
  }
}
