import { printable } from '../core/text/text.js';

/** Labels in a column, and each value beside its label. A value's own lines stay under each other. */
export function formatRows(rows: readonly (readonly [string, string])[]): string {
  const width = Math.max(...rows.map(([label]) => label.length)) + 2;
  const indent = `\n${' '.repeat(width)}`;
  return rows
    .map(([label, value]) => label.padEnd(width) + value.split('\n').map(printable).join(indent))
    .join('\n');
}
