import { isArray, type Json, type JsonObject, objectOf, stringifyJson } from '../core/json/json.js';
import type { ReceiptClaims } from '../core/receipt/receipt.js';
import { listEffects } from '../core/text/text.js';

/** A tool's result for a person or a pipe: its text, or else its structured content. */
export function resultText({ content, structuredContent }: JsonObject): string {
  const parts = isArray(content) ? content.map(partText) : [];
  if (parts.length > 0) return parts.join('\n');
  return structuredContent === undefined ? '' : stringifyJson(structuredContent, 2);
}

/** A resource's contents, or a prompt's messages with their roles. */
export function featureText({ contents, messages }: JsonObject): string {
  const said = ({ role, content }: JsonObject): string =>
    `${typeof role === 'string' ? role : ''}: ${partText(content ?? null)}`;
  if (isArray(messages)) return messages.map((it) => said(objectOf(it))).join('\n');
  return (isArray(contents) ? contents : []).map(partText).join('\n');
}

/** What a receipt vouches for, in one line. */
export function receiptSummary(receipt: ReceiptClaims): string {
  const { confinement, egress } = receipt;
  const reached =
    egress === undefined
      ? 'endpoints unknown'
      : `contacted ${egress.contacted.join(', ') || 'nothing'}`;
  const chained = receipt.upstream ? ", with an upstream gate's receipt inside" : '';
  return `evidence ${evidenceOf(receipt)}, confinement ${confinement}, ${reached}${chained}`;
}

/** A label and its value for each thing that a receipt says. */
export function receiptRows(receipt: ReceiptClaims): [string, string][] {
  const { workload, egress, isolation, audit } = receipt;
  const overlap = egress?.exact === false ? ' (other calls ran at the same time)' : '';
  const attempts =
    egress?.attempts.map(({ endpoint, verdict }) => `${endpoint} (${verdict})`) ?? [];
  const sharing = receipt.ownFiles
    ? 'only among tools with the same paths'
    : "every tool could reach every tool's files";
  const rows: [string, string][] = [
    ['tool', `${receipt.tool} (${receipt.risk} risk)`],
    ['outcome', receipt.outcome],
    ['caller', receipt.sub],
    ['time', new Date(Math.min(Math.abs(receipt.iat) * 1000, 8.64e15)).toISOString()],
    ['gate', receipt.iss],
    ['workload', `${workload.name} ${workload.code ?? '(remote, not measured)'}`],
    ['manifest', receipt.manifest],
    ['evidence', evidenceOf(receipt)],
    ['confinement', receipt.confinement],
    ['isolation', isolation === 'shared' ? `shared: ${sharing}` : isolation],
    ['contacted', egress ? (egress.contacted.join(', ') || 'nothing') + overlap : 'unknown'],
    ['attempts', attempts.join(', ')],
    ['effects', listEffects(receipt.effects).join(', ')],
    ...observedRows(receipt),
    ['findings', [...new Set(receipt.findings.map(({ rule }) => rule))].join(', ')],
    ['relaxed', receipt.relaxed.join(', ')],
    ['audit', `${audit.chain} #${audit.seq}`],
  ];
  return rows.filter(([, value]) => value !== '');
}

function evidenceOf({ evidence, simulatedTpm }: ReceiptClaims): string {
  if (evidence !== 'tpm' || simulatedTpm === false) return evidence;
  return simulatedTpm
    ? 'tpm (a simulator, or no boot was measured: it proves nothing about the host)'
    : "tpm (the receipt doesn't say whether it was a simulator)";
}

function observedRows({ requests, files }: ReceiptClaims): [string, string][] {
  const { sent = [], effects = {}, secrets = [], refused = [] } = requests ?? {};
  const cut = files?.complete === false ? ' (the record is incomplete)' : '';
  return [
    ['requests', sent.map((it) => `${it.count} × ${it.match} of ${it.endpoint}`).join(', ')],
    ['observed', listEffects(effects).join(', ')],
    ['secrets', secrets.join(', ')],
    ['breaches', refused.map((it) => `${it.endpoint}: ${it.reason} (${it.verdict})`).join('; ')],
    ['read', files ? (files.read.join(', ') || 'nothing') + cut : ''],
    ['written', files ? (files.written.join(', ') || 'nothing') + cut : ''],
    ['undeclared', files?.undeclared.map(({ mode, path }) => `${mode} ${path}`).join(', ') ?? ''],
  ];
}

function partText(part: Json): string {
  const { type, text, mimeType, uri, resource } = objectOf(part);
  const shown = text ?? objectOf(resource)['text'];
  if (typeof shown === 'string') return shown;
  const about = [type, mimeType, uri ?? objectOf(resource)['uri']].filter(
    (word) => typeof word === 'string',
  );
  return `[${about.join(' ')}; use --json for its content]`;
}
