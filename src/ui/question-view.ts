import { stringifyJson } from '../core/base/json.js';
import { printable } from '../core/base/text.js';
import type { Confirmation } from '../core/host/host.js';

/** What a person must see to approve a call. Nothing in it can act on a terminal, and nothing is cut. */
export function questionRows(question: Confirmation): [string, string][] {
  const { tool, endpoints, effects, rule } = question;
  const counted = Object.entries(effects).map(([name, count]) => `${count} × ${name}`);
  return [
    ['tool', printable(tool)],
    ['arguments', stringifyJson(question.arguments, 2).split('\n').map(printable).join('\n')],
    ['endpoints', printable(endpoints.join(', ')) || 'none'],
    ['effects', printable(counted.join(', ')) || 'none declared'],
    ['rule', printable(rule)],
  ];
}
