import { Box, Text, useInput } from 'ink';
import { type ReactElement, useEffect, useMemo, useState } from 'react';

import type { Waiting } from '../../../gate-runtime/process/admin/client.js';
import { waitingRows } from '../question-view.js';
import type { Size } from './screen.js';
import { wrapRows } from './wrap.js';

/** A key that was meant for the call shown before must not decide the one that replaced it. */
const SETTLE_MS = 700;

interface Props {
  readonly waiting: Waiting;
  readonly size: Size;
  /** The keys of the view around it. */
  readonly hint: string;
  readonly onVerdict: (verdict: 'approved' | 'denied') => void;
}

/** One waiting call. It can be approved only once its last line has been on the screen. */
export function Question({ waiting, size, hint, onVerdict }: Props): ReactElement {
  const lines = useMemo(
    () => wrapRows(waitingRows(waiting), size.columns),
    [waiting.id, size.columns],
  );
  const room = Math.max(1, size.rows - 2);
  const { top, seenEnd } = useScroll(lines.length, room);
  const [settled, setSettled] = useState(false);
  useEffect(() => {
    const timer = setTimeout(setSettled, SETTLE_MS, true);
    return () => clearTimeout(timer);
  }, []);
  useInput((input, { ctrl, meta }) => {
    if (!settled || ctrl || meta) return;
    if (input === 'y' && seenEnd) onVerdict('approved');
    if (input === 'n') onVerdict('denied');
  });

  const seconds = Math.max(0, Math.ceil((waiting.expiresAt - Date.now()) / 1000));
  const place = `Lines ${top + 1}-${Math.min(top + room, lines.length)} of ${lines.length}. `;
  const keys = `${seenEnd ? 'y approve' : 'space or End to read on'}  n deny  ${hint}`;
  return (
    <Box flexDirection="column">
      <Box flexDirection="column" height={room}>
        {lines.slice(top, top + room).map(([label, text], at) => (
          <Text key={at}>
            <Text dimColor>{label}</Text>
            <Text bold={label.startsWith('tool')}>{text}</Text>
          </Text>
        ))}
      </Box>
      <Text color="yellow" wrap="truncate">
        {`${lines.length > room ? place : ''}With no answer it is denied in ${seconds} s.`}
      </Text>
      <Text wrap="truncate">{settled ? keys : ' '}</Text>
    </Box>
  );
}

function useScroll(total: number, room: number): { top: number; seenEnd: boolean } {
  const last = Math.max(0, total - room);
  const [{ top, seenEnd }, setState] = useState({ top: 0, seenEnd: false });
  const move = (by: number): void =>
    setState((old) => {
      const next = Math.max(0, Math.min(last, old.top + by));
      return { top: next, seenEnd: old.seenEnd || next === last };
    });
  useInput((input, key) => {
    if (key.downArrow || key.upArrow) move(key.upArrow ? -1 : 1);
    if (key.pageDown || key.pageUp || input === ' ') move(key.pageUp ? -room : room);
    if (key.end || key.home) move(key.home ? -total : total);
  });
  return { top: Math.min(top, last), seenEnd: seenEnd || top >= last };
}
