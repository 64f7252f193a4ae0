import { describeEndpoint, isAnyHost } from '../core/manifest/permissions.js';
import type { Hit } from '../core/registry/search.js';
import { describeSigner } from '../core/signing/signer.js';
import { ANY_HOST, writeLine } from './manifest-views.js';

export function showHit(hit: Hit): void {
  const { stdout } = process;
  const {
    name,
    version,
    description,
    status,
    signer,
    risk,
    endpoints = [],
    moreEndpoints,
    lint,
  } = hit;
  writeLine(stdout, 0, `${name}@${version}${status === 'active' ? '' : ` (${status})`}`, 'bold');
  if (description !== name) writeLine(stdout, 2, JSON.stringify(description));
  if (signer && risk && lint) {
    const listed = [
      ...endpoints.map(describeEndpoint),
      ...(moreEndpoints ? [`and ${moreEndpoints} more`] : []),
    ];
    writeLine(stdout, 2, `signer     ${describeSigner(signer)}`);
    writeLine(stdout, 2, `risk       ${risk}`);
    writeLine(
      stdout,
      2,
      `endpoints  ${listed.join(', ') || 'none'}`,
      endpoints.some(isAnyHost) ? ANY_HOST : undefined,
    );
    writeLine(stdout, 2, `lint       errors: ${lint.errors}, warnings: ${lint.warnings}`);
  } else {
    writeLine(stdout, 2, 'no signed manifest');
  }
  for (const other of hit.looksLike)
    writeLine(stdout, 2, `warning: the name looks like ${other}`, 'yellow');
}
