import type { ServerStatus } from '../../../gate-runtime/process/admin/status.js';
import { duration, isRunning, outcomeOf, type Row } from '../watch-view.js';
import type { Column } from './table.js';

const WIDE = 130;
/** A rule's own name says more. The line under the list has all of it. */
const POLICY = /^provider policy \S+, /;

export const SERVER_COLUMNS: readonly Column<ServerStatus>[] = [
  { title: 'SERVER', text: ({ name }) => name },
  { title: 'URL', width: 44, from: WIDE, text: ({ url }) => url },
  { title: 'POLICY', width: 16, from: 70, text: ({ policy }) => policy },
  { title: 'CALLS', width: 8, isNumber: true, text: ({ calls }) => String(calls) },
  { title: 'DENIED', width: 7, isNumber: true, text: ({ denials }) => String(denials) },
  { title: 'P50', width: 8, isNumber: true, text: ({ p50 }) => duration(p50) },
  { title: 'P95', width: 8, isNumber: true, text: ({ p95 }) => duration(p95) },
];

export const INSTANCE_COLUMNS: readonly Column<ServerStatus['instances'][number]>[] = [
  { title: 'INSTANCE', text: ({ id }) => id.slice(0, 8) },
  { title: 'BUSY', width: 5, isNumber: true, text: ({ uses }) => String(uses) },
  {
    title: 'APPRAISED',
    width: 11,
    isNumber: true,
    text: ({ appraisalAgeMs: age }) => (age === undefined ? 'not yet' : `${duration(age)} ago`),
  },
];

export const ENDPOINT_COLUMNS: readonly Column<ServerStatus['endpoints'][number]>[] = [
  { title: 'ENDPOINT', text: ({ endpoint }) => endpoint },
  { title: 'VERDICT', width: 9, text: ({ verdict }) => verdict },
  { title: 'TIMES', width: 7, isNumber: true, text: ({ count }) => String(count) },
];

/** The first column marks the chosen row, which a terminal without colour shows no other way. */
export function rowColumns(chosen: string | undefined): Column<Row>[] {
  return [
    { title: '', width: 1, text: ({ key }) => (key === chosen ? '>' : '') },
    { title: 'UTC', width: 8, text: ({ at }) => new Date(at).toISOString().slice(11, 19) },
    { title: 'SERVER', width: 20, from: WIDE, text: ({ server }) => server },
    { title: 'CALLER', width: 10, text: ({ subject }) => subject },
    { title: 'TOOL', width: 14, text: ({ tool }) => tool },
    { title: 'RISK', width: 6, from: WIDE, text: ({ risk }) => risk },
    { title: 'INSTANCE', width: 8, from: WIDE, text: ({ instance }) => instance?.slice(0, 8) },
    { title: 'OUTCOME', width: 17, text: outcomeOf },
    { title: 'TOOK', width: 7, isNumber: true, text: ({ ms }) => (ms ? duration(ms) : '') },
    { title: 'WHY', from: 70, text: ({ detail }) => detail?.replace(POLICY, '') },
  ];
}

export function colourOf(row: Row): string | undefined {
  if (isRunning(row)) return 'cyan';
  if (row.event === 'call') return row.outcome === 'ok' ? undefined : 'red';
  return row.event === 'denial' || row.outcome === 'violation' ? 'red' : 'yellow';
}
