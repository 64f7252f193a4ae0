import { setTimeout as sleep } from 'node:timers/promises';

import { Flags } from '@oclif/core';

import { Admin, follow } from '../../gate-runtime/process/admin/client.js';
import { parseGateUrl } from '../core/host/connection.js';
import { Home } from '../core/storage/home.js';
import { canDraw } from '../ui/ask.js';
import { AcleCommand } from '../ui/command.js';
import { valueFlag } from '../ui/flags/define.js';
import { print, printJson, say, warn } from '../ui/output.js';
import { stopSignal } from '../ui/signals.js';
import { overviewOf, plainLine } from '../ui/watch-view.js';

const POLL_MS = 250;
const IN_JSON = 100;

export default class Watch extends AcleCommand {
  static override summary = 'Watch calls, denials, instances and approvals as they happen.';
  static override description =
    "It needs the gate's own home. In a terminal it is a dashboard, with keys to approve and to " +
    'revoke. Piped, it prints a line for each event. With --json it prints the present state once.';
  static override examples = [
    '<%= config.bin %> watch',
    '<%= config.bin %> watch --gate http://127.0.0.1:8080/mcp | grep denial',
    '<%= config.bin %> watch --jsonl',
  ];
  static override flags = {
    gate: valueFlag('URL', 'Only the gate that serves this URL. Default: every gate of this home.'),
    jsonl: Flags.boolean({ description: 'Print a JSON object an event.', exclusive: ['json'] }),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Watch);
    const url = flags.gate === undefined ? undefined : parseGateUrl(flags.gate);
    const admin = await Admin.open(await Home.open(), url);
    try {
      const gates = await admin.gates();
      if (this.json) {
        const { rows, ...rest } = await overviewOf(admin, IN_JSON);
        printJson({ ok: true, ...rest, events: rows.map(({ key, url, ...event }) => event) });
      } else if (canDraw() && !flags.jsonl) {
        await (await import('../ui/screen/watch.js')).showWatch(admin);
      } else {
        if (gates.length === 0) say('No gate of this home runs yet. Waiting for one.');
        await printEvents(admin, flags.jsonl);
      }
    } finally {
      await admin.close();
    }
  }
}

/** Until Ctrl-C, or until the reader has left. */
async function printEvents(admin: Admin, asJson: boolean): Promise<void> {
  const stopped = new AbortController();
  void stopSignal().then(() => stopped.abort());
  process.stdout.once('error', () => stopped.abort());
  const next = follow(admin);
  do {
    const { happenings, missed } = await next();
    if (missed > 0) warn(`${missed} events went by too fast. "acle audit show" has them all.`);
    for (const happening of happenings) {
      if (asJson) printJson(happening);
      else print(plainLine(happening));
    }
  } while (await sleep(POLL_MS, true, { signal: stopped.signal }).catch(() => false));
}
