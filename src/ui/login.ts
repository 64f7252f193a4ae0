import { spawn } from 'node:child_process';

import { Args, Flags } from '@oclif/core';

import { AcleError } from '../core/errors/errors.js';
import { secureUrl } from '../core/http/secure-url.js';
import { printable } from '../core/text/text.js';
import { say } from './output.js';

export const serverArgs = {
  server: Args.string({ description: 'The URL of a gate or of a remote MCP server.' }),
};

export const serverFlags = {
  gate: Flags.string({ description: 'The same as SERVER.', aliases: ['url'], helpValue: 'URL' }),
};

export function namedServer(argument: string | undefined, flag: string | undefined): URL {
  const text = argument ?? flag;
  if (text === undefined || (argument !== undefined && flag !== undefined)) {
    throw new AcleError(
      'usage',
      "Give the server's URL once, such as https://mcp.example.com/mcp.",
    );
  }
  return secureUrl(text, "The server's URL");
}

/** Shows the page at which to log in, and opens it for someone who sits at a terminal. */
export function visit(page: URL, code?: string): void {
  say(`To log in, open\n\n  ${page.href}\n`);
  if (code !== undefined) say(`and confirm the code ${printable(code)}\n`);
  const browser = process.env['BROWSER'] || (process.stderr.isTTY && systemOpener());
  if (code !== undefined || !browser) return;
  // The URL is on screen, so a browser that fails to start costs nothing.
  spawn(browser, [page.href], { stdio: 'ignore', detached: true })
    .on('error', () => undefined)
    .unref();
}

function systemOpener(): string | undefined {
  if (process.platform === 'darwin') return 'open';
  return process.env['DISPLAY'] || process.env['WAYLAND_DISPLAY'] ? 'xdg-open' : undefined;
}
