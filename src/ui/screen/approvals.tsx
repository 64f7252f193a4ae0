import { Box, Text, useApp, useInput } from 'ink';
import { type ReactElement, useState } from 'react';

import type { Admin, Waiting } from '../../../gate-runtime/process/admin/client.js';
import { messageOf } from '../../core/errors/errors.js';
import { printable, quote } from '../../core/text/text.js';
import { Question } from './question.js';
import { showScreen, usePolled, useSize } from './screen.js';

export function showApprovals(admin: Admin): Promise<void> {
  return showScreen(<Standalone admin={admin} />);
}

function Standalone({ admin }: { readonly admin: Admin }): ReactElement {
  const { exit } = useApp();
  return <Approvals admin={admin} leaving="q quit" onLeave={() => exit()} />;
}

interface Props {
  readonly admin: Admin;
  readonly leaving: string;
  readonly onLeave: () => void;
}

/** The waiting calls, one at a time. The one on the screen stays there while others arrive. */
export function Approvals({ admin, leaving, onLeave }: Props): ReactElement {
  const { columns, rows } = useSize();
  const { value = [], failure } = usePolled(() => admin.pending());
  const [chosen, choose] = useState<string>();
  const [decided, setDecided] = useState<string>();
  const [notice, setNotice] = useState('');
  const pending = value.filter(({ id }) => id !== decided);
  const shown = pending.find(({ id }) => id === chosen) ?? pending[0];
  const at = shown ? pending.indexOf(shown) : 0;
  if (shown && shown.id !== chosen) choose(shown.id);

  useInput((input, key) => {
    if (input === 'q' || key.escape) onLeave();
    if (key.tab) choose(pending[(at + 1) % pending.length]?.id);
  });
  const decide = (waiting: Waiting, verdict: 'approved' | 'denied'): void => {
    setDecided(waiting.id);
    admin.decide(waiting, verdict).then(
      () => setNotice(`${quote(waiting.tool)} for ${quote(waiting.subject)} was ${verdict}.`),
      (error: unknown) => {
        setDecided(undefined);
        setNotice(messageOf(error));
      },
    );
  };

  const title = shown ? `Approve this call? (${at + 1} of ${pending.length})` : 'acle approve';
  return (
    <Box flexDirection="column">
      <Text bold>{title}</Text>
      <Text wrap="truncate">{printable(failure ?? notice) || ' '}</Text>
      {shown ? (
        <Question
          key={shown.id}
          waiting={shown}
          size={{ columns, rows: rows - 2 }}
          hint={`${pending.length > 1 ? 'tab next  ' : ''}${leaving}`}
          onVerdict={(verdict) => decide(shown, verdict)}
        />
      ) : (
        <Text>{`No call waits for approval. New ones appear here.\n\n${leaving}`}</Text>
      )}
    </Box>
  );
}
