import { type Json, objectOf, stringifyJson } from '../../../core/json/json.js';
import { parseJson } from '../../../core/json/parse-json.js';
import type { Change } from '../../../core/manifest/changes.js';
import type { Manifest } from '../../../core/manifest/format.js';
import type { LintFinding } from '../../../core/manifest/lint/rules.js';
import { type ModelTexts, modelTextsOf } from '../../../core/manifest/model-texts.js';
import {
  describeGrant,
  type Grant,
  grantsOf,
  isAnyHost,
  reachesAnyHost,
} from '../../../core/manifest/permissions.js';
import { describeRelease, type Release } from '../../../core/manifest/reference.js';
import { stringOf } from '../../../core/platform/disk.js';
import { type Entry, findPointer } from '../../../core/registry/entry.js';
import type { Row } from '../../../core/registry/store.js';
import { describeSigner, type Signer } from '../../../core/signing/signer.js';
import { listEffects, shellWord } from '../../../core/text/text.js';
import { type Content, html, type Markup } from './html.js';

/* Links are relative to `root`, so that the pages work under any path of a proxy. */

export interface View {
  readonly title: string;
  readonly body: Markup;
}

export function layout(root: string, search: string, { title, body }: View): Markup {
  return html`<!doctype html>
    <html lang="en">
      <head>
        <meta charset="utf-8" />
        <meta name="viewport" content="width=device-width, initial-scale=1" />
        <title>${title} · acle registry</title>
        <link rel="stylesheet" href="${root}style.css" />
      </head>
      <body>
        <header>
          <div>
            <a href="${root}">acle registry</a>
            <form role="search" action="${root}">
              <input
                type="search"
                name="q"
                value="${search}"
                aria-label="Name or description"
                placeholder="Name or description"
              /><button>Search</button>
            </form>
          </div>
        </header>
        <main>${body}</main>
        <footer>
          Authors write these manifests, and this registry checks only their signatures. Ask an
          author to confirm the signer.
        </footer>
      </body>
    </html>`;
}

export function searchView(
  root: string,
  search: string,
  rows: readonly Row[],
  next: string | undefined,
): View {
  const title = search === '' ? 'Servers' : `Servers that match “${search}”`;
  const none =
    search === ''
      ? html`Nothing is published yet. Authors run <code>acle publish</code>.`
      : 'Nothing matches. Try a part of the name.';
  const body = html`<h1>${title}</h1>
    <p class="soft">Each has a signed manifest of what it may do, and acle holds it to that.</p>
    <div class="card">
      ${
        rows.length === 0
          ? html`<p>${none}</p>`
          : html`<ul class="rows">
              ${rows.map((row) => hit(root, row))}
            </ul>`
      }
    </div>
    ${next !== undefined && html`<p><a rel="next" href="${root}?${next}">More servers</a></p>`}`;
  return { title, body };
}

function hit(root: string, row: Row): Markup {
  const entry = { server: parseJson(row.server) } as Entry;
  const { risk = 'low', endpoints = [], moreEndpoints = 0 } = findPointer(entry) ?? {};
  const { description } = entry.server;
  const others = Math.max(0, endpoints.length - 3) + moreEndpoints;
  const reach =
    endpoints.length === 0
      ? 'No network'
      : `Contacts ${endpoints.slice(0, 3).join(', ')}${others > 0 ? ` and ${others} more` : ''}`;
  return html`<li>
    <h2>
      <a href="${root}servers/${row.name}">${row.name}</a>
      <span class="soft">${row.version}</span> ${badge(risk, `${risk} risk`)} ${status(row)}
    </h2>
    ${description !== row.name && html`<p>${description}</p>`}
    ${endpoints.some(isAnyHost) ? html`<p class="small wide">Contacts any public host</p>` : html`<p class="small soft">${reach}</p>`}
  </li>`;
}

interface ServerFacts {
  readonly row: Row;
  readonly manifest: Manifest;
  readonly findings: readonly LintFinding[];
  /** The highest first. */
  readonly versions: readonly Row[];
  readonly registryUrl: string;
}

export function serverView(root: string, facts: ServerFacts): View {
  const { row, manifest, findings, versions } = facts;
  const [grants, texts] = [grantsOf(manifest), modelTextsOf(manifest)];
  const always = grants.filter(({ tool }) => tool === undefined);
  const others = texts.filter(({ tool }) => tool === undefined);
  const latest = versions.find((it) => it.latest === 1);
  const body = html`<h1>${row.name} <span class="soft">${row.version}</span> ${status(row)}</h1>
    <p>${manifest.description}</p>
    ${notice(row)}
    ${latest && latest.id !== row.id && html`<p>The latest version is <a href="${versionUrl(root, latest)}">${latest.version}</a>.</p>`}
    <div class="columns">
      <div>
        ${row.status !== 'revoked' && card('Add it', adding(facts))}
        ${card('At any time it may', [
          always.length > 0 ? grantList(always) : html`<p>Reach no network and no files.</p>`,
          !manifest.workload &&
            html`<p class="wide">
              It pins no code, and a gate can't measure or confine a remote server.
            </p>`,
        ])}
        ${card(
          'Tools, as the model reads them',
          html`<ul class="rows">
            ${texts.map((it) => tool(it, manifest, grants))}
          </ul>`,
        )}
        ${
          others.length > 0 &&
          card(
            'The model also reads',
            html`<ul class="rows">
              ${others.map(
                (it) =>
                  html`<li>
                    <h3>${it.subject}</h3>
                    ${quoted(it)}
                  </li>`,
              )}
            </ul>`,
          )
        }
        ${
          findings.length > 0 &&
          card(
            'Lint findings',
            html`<ul class="rows">
              ${findings.map(finding)}
            </ul>`,
          )
        }
      </div>
      <div>
        ${card('Signature', signature(root, row))}
        ${card(
          'Versions',
          html`<ul class="rows">
            ${versions.map((it, index) => version(root, it, versions[index + 1]))}
          </ul>`,
        )}
      </div>
    </div>`;
  return { title: describeRelease(row), body };
}

function adding({ row, manifest: { launch }, registryUrl }: ServerFacts): Markup {
  const words = [describeRelease(row), '--registry', registryUrl].map(shellWord).join(' ');
  const how = launch
    ? html`It shows you all this again, then installs
        <code>${launch.package} ${launch.version}</code> from
        ${launch.registry === 'npm' ? 'npm' : 'PyPI'}.`
    : 'Its manifest names no package, so you install or reach the server yourself.';
  return html`<pre class="command">acle ${launch ? 'add' : 'manifest accept'} ${words}</pre>
    <p class="small soft">${how}</p>`;
}

function tool(texts: ModelTexts, { tools }: Manifest, grants: readonly Grant[]): Content {
  const profile = texts.tool === undefined ? undefined : tools[texts.tool];
  if (profile === undefined) return undefined;
  const { risk, operation, data = [], effects } = profile;
  const facts = [operation ?? [], data.map((it) => `${it} data`), listEffects(effects)].flat();
  const own = grants.filter((grant) => grant.tool === texts.tool);
  return html`<li>
    <h3>${texts.tool} ${badge(risk, `${risk} risk`)} ${facts.map((it) => [badge('', it), ' '])}</h3>
    ${quoted(texts)}${own.length > 0 && [html`<p class="small soft">While it runs, it may also</p>`, grantList(own)]}
  </li>`;
}

function quoted({ texts }: ModelTexts): Markup[] {
  return texts.map(
    ({ label, text }) =>
      html`<blockquote>
        ${label !== '' && html`<code class="soft">${label}</code> `}<span class="text"
          >${text}</span
        >
      </blockquote>`,
  );
}

function grantList(grants: readonly Grant[]): Markup {
  return html`<ul>
    ${grants.map((it) => html`<li class="${reachesAnyHost(it) ? 'wide' : ''}">${describeGrant(it)}</li>`)}
  </ul>`;
}

function finding({ rule, level, pointer, message, waived }: LintFinding): Markup {
  return html`<li>
    <p>${badge(level === 'error' ? 'high' : 'medium', `${level}: ${rule}`)} ${message}</p>
    <p class="soft"><code>${pointer}</code></p>
    ${waived !== undefined && html`<p>Waived by the author: ${waived}</p>`}
  </li>`;
}

function signature(root: string, row: Row): Markup {
  const file = `${root}acle/v1/manifests/${row.digest}`;
  return html`<dl>
      <dt>Signer</dt>
      <dd><code>${signerOf(row)}</code></dd>
      <dt>Manifest</dt>
      <dd><code>${row.digest}</code></dd>
      <dt>Published</dt>
      <dd>${row.published.slice(0, 10)}</dd>
    </dl>
    <p class="small">
      <a href="${file}">Manifest</a> · <a href="${file}.sigstore.json">Signature bundle</a>
    </p>`;
}

function version(root: string, row: Row, before: Row | undefined): Markup {
  const query = before && new URLSearchParams({ from: before.version, to: row.version }).toString();
  return html`<li>
    <p>
      <a href="${versionUrl(root, row)}">${row.version}</a>
      ${row.latest === 1 && badge('', 'latest')} ${status(row)}
    </p>
    <p class="small soft">
      ${row.published.slice(0, 10)}${before && html` · <a href="${root}compare/${row.name}?${query}">Changes since ${before.version}</a>`}
    </p>
  </li>`;
}

const SECTIONS = [
  ['widened', 'It may do more'],
  ['changed', 'Other changes'],
  ['narrowed', 'It may do less'],
] as const;

export function compareView(root: string, from: Row, to: Row, changes: readonly Change[]): View {
  const link = (row: Row): Markup => html`<a href="${versionUrl(root, row)}">${row.version}</a>`;
  const sections = SECTIONS.map(([effect, title]) => {
    const items = changes.filter(
      (it) => it.effect === effect && !/^(\/launch)?\/version$/.test(it.pointer),
    );
    const heading = html`${title} ${badge(effect, `${items.length} ${effect}`)}`;
    return (
      items.length > 0 &&
      card(
        heading,
        html`<ul class="rows">
          ${items.map(change)}
        </ul>`,
      )
    );
  });
  const body = html`<h1>${to.name}</h1>
    <p>From ${link(from)} ${status(from)} to ${link(to)} ${status(to)}</p>
    ${notice(to)}
    ${from.signer !== to.signer && html`<p class="notice widened">The signer changed from <code>${signerOf(from)}</code> to <code>${signerOf(to)}</code>.</p>`}
    ${!changes.some(({ effect }) => effect === 'widened') && html`<p class="notice narrowed">It asks for no new permission.</p>`}
    ${sections}`;
  return { title: `${to.name}: ${from.version} to ${to.version}`, body };
}

function change({ pointer, summary, anyHost, before, after }: Change): Markup {
  if (pointer === '/workload/digest') return html`<li><p>The server's code changed</p></li>`;
  const value = (label: string, it: Json | undefined): Content =>
    it !== undefined &&
    html`<p class="small soft">${label}</p>
      <pre>${typeof it === 'string' ? it : stringifyJson(it, 2)}</pre>`;
  return html`<li>
    <p class="${anyHost ? 'wide' : ''}">${summary ?? html`<code>${pointer}</code>`}</p>
    ${summary === undefined && value('Was', before)}${(summary === undefined || typeof after === 'object') && value('Now', after)}
  </li>`;
}

export function notFoundView(root: string): View {
  const body = html`<h1>Not found</h1>
    <p>This registry has no such server or version. <a href="${root}">See all servers</a>.</p>`;
  return { title: 'Not found', body };
}

function notice({ status: state, notice: signed }: Row): Content {
  if (signed === null) return undefined;
  const { reason } = objectOf(parseJson(stringOf(objectOf(parseJson(signed))['notice']) ?? '{}'));
  const outcome =
    state === 'revoked'
      ? 'Revoked. Gates refuse to run this version.'
      : 'Deprecated. It still runs, with a warning.';
  return html`<div class="notice ${state}">
    <p><strong>${outcome}</strong></p>
    <p>Its author says: ${stringOf(reason)}</p>
  </div>`;
}

function card(heading: Content, content: Content): Markup {
  return html`<section class="card">
    <h2>${heading}</h2>
    ${content}
  </section>`;
}

function badge(kind: string, text: string): Markup {
  return html`<span class="badge ${kind}">${text}</span>`;
}

function status({ status: state }: Row): Content {
  return state !== 'active' && badge(state, state);
}

function signerOf({ signer }: Row): string {
  return describeSigner(parseJson(signer) as Signer);
}

function versionUrl(root: string, { name, version: number }: Release): string {
  return `${root}servers/${name}/${encodeURIComponent(number)}`;
}
