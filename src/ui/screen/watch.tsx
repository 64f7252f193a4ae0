import { Box, Text, useApp, useInput } from 'ink';
import { type ReactElement, useState } from 'react';

import type { Admin } from '../../../gate-runtime/process/admin/client.js';
import { messageOf } from '../../core/errors/errors.js';
import type { Revocation } from '../../core/ledger/ledger.js';
import { printable, quote } from '../../core/text/text.js';
import { type Overview, overviewOf, type Row } from '../watch-view.js';
import { Approvals } from './approvals.js';
import { showScreen, type Size, usePolled, useSize } from './screen.js';
import { Table } from './table.js';
import * as layout from './watch-columns.js';

const NEW_LEASES = ' Only a deny rule stops new ones.';

const ROWS_EACH = 100;
const NOTHING: Overview = { gates: 0, servers: [], rows: [], waiting: 0 };

export function showWatch(admin: Admin): Promise<void> {
  return showScreen(<Watch admin={admin} />);
}

function Watch({ admin }: { readonly admin: Admin }): ReactElement {
  const [approving, setApproving] = useState(false);
  return approving ? (
    <Approvals admin={admin} leaving="q back" onLeave={() => setApproving(false)} />
  ) : (
    <Dashboard admin={admin} onApprove={() => setApproving(true)} />
  );
}

interface Props {
  readonly admin: Admin;
  readonly onApprove: () => void;
}

function Dashboard({ admin, onApprove }: Props): ReactElement {
  const size = useSize();
  const { value: read, failure } = usePolled(() => overviewOf(admin, ROWS_EACH));
  const value = read ?? NOTHING;
  const { rows, at, keys, notice } = useChoice(value.rows, { admin, onApprove });
  const summary = summaryOf(value, size);
  const room = Math.max(1, size.rows - summary.height - 5);
  const top = Math.max(0, at - room + 1);
  const chosen = rows[at];
  const { gates, waiting } = value;
  return (
    <Box flexDirection="column" height={size.rows} overflow="hidden">
      <Text wrap="truncate">
        <Text bold>acle watch</Text>
        {read && (gates === 0 ? '  No gate of this home runs.' : `  ${counted(gates, 'gate')}`)}
        <Text color="yellow">{toApprove(waiting)}</Text>
      </Text>
      {summary.view}
      <Box height={room + 1} flexShrink={0} flexDirection="column">
        <Table
          columns={layout.rowColumns(chosen?.key)}
          rows={rows.slice(top, top + room)}
          width={size.columns}
          style={(row) => ({ color: layout.colourOf(row), inverse: row === chosen })}
        />
      </Box>
      <Box height={2} flexShrink={0} overflow="hidden">
        <Text>{printable(failure ?? (notice || (chosen ? describe(chosen) : '')))}</Text>
      </Box>
      <Text wrap="truncate">{keys}</Text>
    </Box>
  );
}

/** The servers, and below them the instances beside the endpoints. */
function summaryOf(
  { servers }: Overview,
  { columns, rows }: Size,
): { view: ReactElement; height: number } {
  const most = Math.max(1, Math.floor(rows / 6));
  const instances = servers.flatMap((server) => server.instances).sort((a, b) => b.uses - a.uses);
  const endpoints = servers.flatMap((server) => server.endpoints);
  const lists = [servers, instances, endpoints];
  const [upper = 0, ...lower] = lists.map(({ length }) => Math.min(length, most) + 1);
  const hidden = lists.reduce((sum, { length }) => sum + Math.max(0, length - most), 0);
  const left = 26;
  const view = (
    <Box flexDirection="column" flexShrink={0}>
      <Table columns={layout.SERVER_COLUMNS} rows={servers.slice(0, most)} width={columns} />
      <Box marginTop={1} columnGap={4}>
        <Table columns={layout.INSTANCE_COLUMNS} rows={instances.slice(0, most)} width={left} />
        <Table
          columns={layout.ENDPOINT_COLUMNS}
          rows={endpoints.slice(0, most)}
          width={Math.min(80, columns - left - 4)}
          style={({ verdict }) => ({ color: verdict === 'violation' ? 'red' : undefined })}
        />
      </Box>
      <Text dimColor>{hidden > 0 ? `${hidden} more need a taller window.` : ' '}</Text>
    </Box>
  );
  return { view, height: upper + Math.max(...lower) + 2 };
}

/** While a row is chosen the list stands still, so that a key acts on the row that is shown. */
function useChoice(
  live: readonly Row[],
  { admin, onApprove }: Props,
): { rows: readonly Row[]; at: number; keys: string; notice: string } {
  const { exit } = useApp();
  const [choice, choose] = useState<{ rows: readonly Row[]; at: number }>();
  const [asking, setAsking] = useState(false);
  const [notice, setNotice] = useState('');
  const row = choice?.rows[choice.at];
  const options = row ? revocationsOf(row) : [];
  const revoke = (url: string, { what, revocation }: Option): void => {
    choose(undefined);
    admin.revoke(new URL(url), revocation).then(
      () => setNotice(`Revoked ${what}.${'subject' in revocation ? NEW_LEASES : ''}`),
      (error: unknown) => setNotice(messageOf(error)),
    );
  };
  useInput((input, key) => {
    setNotice('');
    setAsking(!asking && input === 'r' && options.length > 0);
    const option = options.find(({ key: letter }) => letter === input && !key.ctrl && !key.meta);
    if (asking && option && row?.url) revoke(row.url, option);
    if (asking) return;
    if (input === 'q') exit();
    if (input === 'a') onApprove();
    if (input === 'r' && options.length === 0) setNotice('Choose a call or a denial with ↑ and ↓.');
    if (key.escape) choose(undefined);
    if (!key.upArrow && !key.downArrow) return;
    choose((old) => {
      const { rows, at } = old ?? { rows: live, at: -1 };
      const next = Math.min(rows.length - 1, at + (key.upArrow ? -1 : 1));
      return next < 0 ? undefined : { rows, at: next };
    });
  });
  const offers = options.map(({ key, short }) => `${key} ${short}`).join('  ');
  const usual = `a approve  ↑↓ choose  r revoke  ${choice ? 'esc resume (paused)  ' : ''}q quit`;
  const keys = asking ? `Revoke:  ${offers}  esc cancel` : usual;
  return { rows: choice?.rows ?? live, at: choice?.at ?? -1, keys, notice };
}

interface Option {
  readonly key: string;
  readonly short: string;
  readonly what: string;
  readonly revocation: Revocation;
}

function revocationsOf({ lease, subject, instance, url }: Row): Option[] {
  const options: (Option | '' | undefined)[] = [
    lease && { key: 'l', short: 'this lease', what: `the lease ${lease}`, revocation: { lease } },
    subject && {
      ...{ key: 'c', short: "all the caller's", revocation: { subject } },
      what: `the leases that ${quote(subject)} has now`,
    },
    instance && {
      ...{ key: 'i', short: "all the instance's", revocation: { workload: instance } },
      what: `the leases for instance ${instance.slice(0, 8)}`,
    },
  ];
  return url === undefined ? [] : options.flatMap((option) => option || []);
}

/** What the row's cells may have cut. */
function describe({ server, subject, tool, detail, lease }: Row): string {
  const parts = [detail, tool && quote(tool), subject && `by ${quote(subject)}`, `on ${server}`];
  return [...parts, lease && `lease ${lease}`].filter(Boolean).join('  ');
}

function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? '' : 's'}`;
}

function toApprove(waiting: Overview['waiting']): string {
  if (waiting === null) return '  approvals unknown';
  return waiting > 0 ? `  ${counted(waiting, 'call')} to approve` : '';
}
