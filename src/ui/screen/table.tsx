import { Box, Text } from 'ink';
import type { ReactElement } from 'react';

import { printable } from '../../core/text/text.js';

export interface Column<T> {
  readonly title: string;
  /** With none, it takes what the others leave. */
  readonly width?: number;
  readonly isNumber?: boolean;
  /** It is shown only on a screen of at least this many columns. */
  readonly from?: number;
  readonly text: (row: T) => string | undefined;
}

interface Props<T> {
  readonly columns: readonly Column<T>[];
  readonly rows: readonly T[];
  readonly width: number;
  readonly style?: (row: T) => { color?: string; inverse?: boolean };
}

/** A line a row. A cell is cut to fit, and nothing in it can act on the terminal. */
export function Table<T>({ columns, rows, width, style }: Props<T>): ReactElement {
  const shown = columns.filter(({ from = 0 }) => width >= from);
  const rest = Math.max(
    1,
    width - shown.reduce((sum, column) => sum + (column.width ?? -1) + 1, 0),
  );
  const line = (key: number, textOf: (column: Column<T>) => string, look: object): ReactElement => (
    <Box key={key} columnGap={1} overflow="hidden" width={width}>
      {shown.map((column) => (
        <Box
          key={column.title}
          width={column.width ?? rest}
          flexShrink={0}
          justifyContent={column.isNumber ? 'flex-end' : 'flex-start'}
        >
          <Text wrap="truncate" {...look}>
            {printable(textOf(column).slice(0, width))}
          </Text>
        </Box>
      ))}
    </Box>
  );
  return (
    <Box flexDirection="column">
      {line(-1, ({ title }) => title, { dimColor: true })}
      {rows.map((row, at) => line(at, ({ text }) => text(row) ?? '', style?.(row) ?? {}))}
    </Box>
  );
}
