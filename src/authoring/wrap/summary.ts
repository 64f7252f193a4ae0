import { AcleError } from '../../core/errors/errors.js';
import type { JsonObject } from '../../core/json/json.js';
import { lintManifest } from '../../core/manifest/lint/lint.js';
import { quote } from '../../core/text/text.js';
import type { Plan } from './plan.js';
import type { ConfigReport } from './wrap.js';

/** What `--json` prints. */
export function summarise(reports: readonly ConfigReport[]): JsonObject[] {
  const why = (error: AcleError | undefined): JsonObject => ({
    code: error?.code,
    message: error?.message,
  });
  return reports.map(({ config: { path, client }, backup, servers, error }) => ({
    ...{ path, client, backup, ...why(error) },
    servers: servers.map(({ name, status, plan, error: reason }) => ({
      ...{ name, status, ...why(reason) },
      ...(plan && summarisePlan(plan)),
    })),
  }));
}

function summarisePlan({ route, mode, manifest, paths, changes, ...plan }: Plan): JsonObject {
  return {
    manifest: route.manifest,
    mode,
    confined: !plan.isRemote && !route.unconfined,
    tools: Object.keys(manifest.tools),
    unlisted: plan.unlisted,
    allowed: plan.allowed,
    vars: Object.fromEntries(paths.map(({ name, binding }) => [name, binding])),
    changes,
    seen: plan.sightings,
    missed: plan.missed.map((need) => ({ ...need })),
    findings: plan.unlisted === undefined ? lintManifest(manifest) : [],
  };
}

/**
 * A file that can't be read fails the run. A server that can't be wrapped does so only if it was
 * named or no other could be, since most configurations hold a server that has stopped working.
 */
export function failureOf(
  reports: readonly ConfigReport[],
  named: readonly string[],
): AcleError | undefined {
  const servers = reports.flatMap((report) => report.servers);
  const unreadable = reports.find(({ error }) => error)?.error;
  if (unreadable) return unreadable;
  const missing = named.find((name) => !servers.some((it) => it.name === name));
  if (missing !== undefined) {
    const advice = 'Run "acle wrap --dry-run" for the names, or give the file.';
    return new AcleError('usage', `No configuration has a server ${quote(missing)}. ${advice}`);
  }
  if (named.length === 0 && servers.some(({ plan }) => plan)) return undefined;
  const failed = servers.find(({ status, error }) => status === 'failed' || (error && named[0]));
  return failed?.error;
}
