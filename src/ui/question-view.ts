import type { Waiting } from '../../gate-runtime/process/admin/client.js';
import type { Confirmation } from '../core/host/confirmation.js';
import { stringifyJson } from '../core/json/json.js';
import { listEffects, printable } from '../core/text/text.js';

/**
 * What a person must see to approve a call. Nothing in it can act on a terminal, and nothing is
 * cut. The arguments come last, since they may be long.
 */
export function questionRows(question: Confirmation): [string, string][] {
  const { tool, endpoints, effects, rule } = question;
  return [
    ['tool', printable(tool)],
    ['endpoints', printable(endpoints.join(', ')) || 'none'],
    ['effects', printable(listEffects(effects).join(', ')) || 'none declared'],
    ['rule', printable(rule)],
    ['arguments', stringifyJson(question.arguments, 2).split('\n').map(printable).join('\n')],
  ];
}

/** The same for an administrator, who must also know who asks, and of which server. */
export function waitingRows(waiting: Waiting): [string, string][] {
  return [
    ['server', printable(waiting.server)],
    ['caller', printable(waiting.subject + (waiting.name ? ` (${waiting.name})` : ''))],
    ...questionRows(waiting),
  ];
}
