import { AcleError } from '../../src/core/errors/errors.js';
import type { HttpResponse } from '../../src/core/http/client.js';
import { busyReason, ingressAdvice, retryAfter } from '../../src/core/http/failure.js';
import { challengeParameters, stepUpAdvice } from '../../src/core/identity/oauth/challenge.js';
import { shownUrl } from '../../src/core/text/text.js';

/** Why a server's response holds no answer. */
export function noAnswer(url: URL, response: HttpResponse): AcleError {
  const { status, headers } = response;
  const where = shownUrl(url);
  if (status === 401 || status === 403) return refused(where, status, headers);
  const busy = busyReason(response);
  if (busy !== undefined) {
    // A 503 may come from a balancer that had already passed the request on.
    const facts = { status, retryAfterSeconds: retryAfter(response), ran: status !== 429 };
    return new AcleError('server_failed', `${where} ${busy}`, facts);
  }
  const cause = `${where} answered HTTP ${status} with no MCP answer.`;
  const advice =
    ingressAdvice(status) ??
    (status >= 500 ? 'Try again later.' : 'Check the URL, its path included.');
  return new AcleError('server_failed', `${cause} ${advice}`, { status });
}

function refused(where: string, status: number, headers: HttpResponse['headers']): AcleError {
  const challenge = challengeParameters(headers['www-authenticate']);
  const lacksScope = challenge.get('error') === 'insufficient_scope';
  const stepUp = lacksScope ? stepUpAdvice(where, challenge.get('scope') ?? '') : undefined;
  const login = where.includes('…') ? '"acle login" with its whole URL' : `"acle login ${where}"`;
  const advice = stepUp ?? `Run ${login}, or give its credential with --header.`;
  const what = lacksScope ? 'wants a scope that the token lacks' : "refused the gate's credentials";
  return new AcleError('unreachable', `${where} ${what} (HTTP ${status}). ${advice}`, {
    ran: false,
  });
}
