import { type Json, stringifyJson } from '../core/json/json.js';
import type { Change, Effect } from '../core/manifest/changes.js';
import type { Manifest } from '../core/manifest/format.js';
import type { LintFinding } from '../core/manifest/lint/rules.js';
import { modelTextsOf } from '../core/manifest/model-texts.js';
import {
  describeEndpoint,
  describeGrant,
  type Grant,
  grantsOf,
  isAnyHost,
  reachesAnyHost,
} from '../core/manifest/permissions.js';
import type { Hit } from '../core/registry/search.js';
import { describeSigner } from '../core/signing/signer.js';
import { listEffects, printable, quote, shellWord } from '../core/text/text.js';
import { paint, type Style } from './output.js';

/*
 * Each view writes straight to a stream, since `print` would escape its colours. A stranger's text
 * is kept to one line, so it can't pose as a line of the view.
 */

type Stream = NodeJS.WriteStream;

export const ANY_HOST: Style = ['bold', 'inverse', 'red'];

const HEADINGS: Readonly<Record<Effect, readonly [title: string, mark: string, style: Style]>> = {
  widened: ['Widened', '+', 'red'],
  changed: ['Changed', '~', 'yellow'],
  narrowed: ['Narrowed', '-', 'green'],
};

export function writeLine(stream: Stream, indent: number, text: string, style?: Style): void {
  const safe = printable(text);
  stream.write(`${' '.repeat(indent)}${style ? paint(style, safe, stream) : safe}\n`);
}

/** What `compareManifests` found. No value is cut short: the end of a text is where to hide. */
export function showChanges(changes: readonly Change[], stream: Stream = process.stdout): void {
  if (changes.length === 0) writeLine(stream, 0, 'No differences.');
  let section: Effect | undefined;
  for (const { effect, pointer, summary, anyHost, before, after } of changes) {
    const [title, mark, style] = HEADINGS[effect];
    if (effect !== section) writeLine(stream, 0, `${title}:`, 'bold');
    section = effect;
    writeLine(stream, 2, `${mark} ${summary ?? pointer}`, anyHost ? ANY_HOST : style);
    const value = (label: string, it: Json | undefined): void => {
      if (it !== undefined) writeLine(stream, 6, `${label} ${stringifyJson(it)}`);
    };
    if (summary === undefined) value('was', before);
    if (summary === undefined || typeof after === 'object') value('now', after);
  }
}

/** All that a manifest allows, for the server and then tool by tool. */
export function showPermissions(manifest: Manifest, stream: Stream = process.stdout): void {
  const grants = grantsOf(manifest);
  const list = (tool: string | undefined, indent: number): Grant[] => {
    const own = grants.filter((grant) => grant.tool === tool);
    for (const grant of own) {
      writeLine(stream, indent, describeGrant(grant), reachesAnyHost(grant) ? ANY_HOST : undefined);
    }
    return own;
  };
  writeLine(stream, 0, 'At any time the server may:', 'bold');
  if (list(undefined, 2).length === 0) writeLine(stream, 2, 'reach no network and no files');
  for (const endpoint of manifest.server?.blocked ?? []) {
    writeLine(stream, 2, `try ${describeEndpoint(endpoint)}, which stays blocked`);
  }
  writeLine(stream, 0, 'Tools:', 'bold');
  for (const [name, tool] of Object.entries(manifest.tools)) {
    const data = (tool.data ?? []).map((kind) => `${kind} data`);
    const facts = [
      `${tool.risk} risk`,
      tool.operation ?? [],
      data,
      listEffects(tool.effects),
    ].flat();
    writeLine(stream, 2, `${name} (${facts.join(', ')})`);
    list(name, 4);
  }
  if (!manifest.workload) {
    writeLine(
      stream,
      0,
      "It pins no code, and a gate can't measure or confine a remote server.",
      'yellow',
    );
  }
}

/** Every text that the model will read. None is cut short. */
function showModelTexts(manifest: Manifest, stream: Stream = process.stdout): void {
  writeLine(stream, 0, 'The model will read:', 'bold');
  for (const { subject, texts } of modelTextsOf(manifest)) {
    writeLine(stream, 2, subject);
    for (const { label, text } of texts)
      writeLine(stream, 4, `${label ? `${label}: ` : ''}${JSON.stringify(text)}`);
  }
}

/** What a manifest allows, how its server starts, and what the model will be told. */
export function showManifest(manifest: Manifest, stream: Stream = process.stdout): void {
  const { launch } = manifest;
  if (launch) {
    const words = [launch.command, ...(launch.args ?? [])].map(shellWord).join(' ');
    writeLine(
      stream,
      0,
      `It runs: ${words} (${launch.package} ${launch.version} from ${launch.registry})`,
    );
  }
  showPermissions(manifest, stream);
  showModelTexts(manifest, stream);
}

/** `place` can put `FILE:LINE:COLUMN` before each finding. */
export function showFindings(
  findings: readonly LintFinding[],
  stream: Stream,
  place?: (pointer: string) => string,
): void {
  for (const { rule, level, pointer, message, waived } of findings) {
    const colour = level === 'error' ? 'red' : 'yellow';
    const heading = `${place ? `${place(pointer)}: ` : ''}${level} (${rule}): ${message}`;
    writeLine(stream, 0, heading, rule === 'any-host' ? ANY_HOST : colour);
    writeLine(stream, 2, `at ${pointer}`);
    if (waived !== undefined) writeLine(stream, 2, `waived by the author: ${quote(waived, 1000)}`);
  }
}

export function showHit(hit: Hit): void {
  const { name, version, description, status, signer, risk, endpoints = [], lint } = hit;
  const detail = (text: string, style?: Style): void => writeLine(process.stdout, 2, text, style);
  const title = `${name}@${version}${status === 'active' ? '' : ` (${status})`}`;
  writeLine(process.stdout, 0, title, 'bold');
  if (description !== name) detail(JSON.stringify(description));
  if (signer && risk && lint) {
    const more = hit.moreEndpoints ? [`and ${hit.moreEndpoints} more`] : [];
    const listed = [...endpoints.map(describeEndpoint), ...more].join(', ') || 'none';
    detail(`signer     ${describeSigner(signer)}`);
    detail(`risk       ${risk}`);
    detail(`endpoints  ${listed}`, endpoints.some(isAnyHost) ? ANY_HOST : undefined);
    detail(`lint       errors: ${lint.errors}, warnings: ${lint.warnings}`);
  } else {
    detail('no signed manifest');
  }
  for (const other of hit.looksLike) detail(`warning: the name looks like ${other}`, 'yellow');
}
