import { describeNeed, reviewCommand } from '../authoring/wrap/need-text.js';
import type { ConfigStatus, EntryStatus } from '../authoring/wrap/status.js';
import { quote, shellWord } from '../core/text/text.js';
import { writeLine } from './manifest-views.js';
import { say } from './output.js';

const MAX_LISTED = 8;
const MODES = {
  enforce: 'protected',
  observe: 'protected, but public endpoints are only observed',
  unconfined: 'checked, but its files and network are open: it runs unconfined',
  remote: 'checked, but not confined: it is remote',
};

const line = (indent: number, text: string, style?: Parameters<typeof writeLine>[3]): void =>
  writeLine(process.stdout, indent, text, style);

export function showStatus(statuses: readonly ConfigStatus[]): void {
  const shown = statuses.filter(({ servers, error }) => servers.length > 0 || error);
  for (const { config, servers, error } of shown) {
    line(0, config.client ? `${config.client}: ${config.path}` : config.path, 'bold');
    if (error) line(2, error.message, 'red');
    servers.forEach(showEntry);
  }
  if (shown.length === 0)
    say('No MCP servers were found. Name a file or a project: acle wrap --status PATH');
}

function showEntry(status: EntryStatus): void {
  const { name, mode, lastCall, needs, declined, update, problem } = status;
  const wrap = `acle wrap --server ${shellWord(name)}`;
  if (!status.protected) line(2, `${name}: not protected. To wrap it, run: ${wrap}`, 'yellow');
  else
    line(2, `${name}: ${mode ? MODES[mode] : 'wrapped'}`, mode === 'enforce' ? 'green' : 'yellow');
  if (problem) line(4, problem, 'red');
  else if (lastCall)
    line(4, `last call: ${quote(lastCall.tool)} at ${lastCall.time}, ${lastCall.outcome}`);
  else if (status.protected) line(4, 'no call yet');
  for (const need of needs.slice(-MAX_LISTED))
    line(4, `was not allowed to ${describeNeed(need)}`, 'yellow');
  if (needs.length > MAX_LISTED)
    line(4, `has ${needs.length - MAX_LISTED} earlier needs, which --json lists`);
  for (const need of declined.slice(-MAX_LISTED))
    line(4, `may not ${describeNeed(need)}: you said no`);
  if (needs.length > 0) line(4, `to decide, run: ${reviewCommand(name)}`);
  if (update) line(4, `an update waits: ${update}. To review it, run: ${wrap} --refresh`, 'yellow');
}
