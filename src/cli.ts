import type { Command } from '@oclif/core';

import { main } from './ui/main.js';

/** The command line, and the entry of the bundle. Gives the id of the command, if one ran. */
export function cli(): Promise<string | undefined> {
  return main(async (id) => {
    const path = id.replaceAll(':', '/');
    return ((await import(`./commands/${path}.js`)) as { default: Command.Class }).default;
  });
}
