/** From here on a character may be two columns wide. Guessing so only ends a line early. */
const MAYBE_WIDE = 0x1100;

/** Labelled values as lines that fit `columns`. Nothing is cut, and no space is dropped. */
export function wrapRows(
  rows: readonly (readonly [string, string])[],
  columns: number,
): (readonly [label: string, text: string])[] {
  const indent = Math.max(...rows.map(([label]) => label.length)) + 2;
  return rows.flatMap(([label, value]) =>
    value
      .split('\n')
      .flatMap((line) => wrapLine(line, Math.max(2, columns - indent)))
      .map((text, at) => [(at === 0 ? label : '').padEnd(indent), text] as const),
  );
}

function wrapLine(line: string, columns: number): string[] {
  const lines: string[] = [];
  let [start, end, used] = [0, 0, 0];
  for (const character of line) {
    const width = character.charCodeAt(0) < MAYBE_WIDE ? 1 : 2;
    if (used + width > columns) {
      lines.push(line.slice(start, end));
      [start, used] = [end, 0];
    }
    end += character.length;
    used += width;
  }
  return [...lines, line.slice(start)];
}
