import { Type } from '@sinclair/typebox';

import { AcleError, messageOf } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { HttpClient, HttpFailure } from '../../src/core/http/client.js';
import { isThisMachine } from '../../src/core/http/listen.js';
import { TokenKind } from '../../src/core/identity/jws.js';
import type { SigningKey } from '../../src/core/identity/keys.js';
import { digestBytes } from '../../src/core/json/digest.js';
import { Digest } from '../../src/core/json/shape.js';
import { quote } from '../../src/core/text/text.js';
import type { Pending } from './questions.js';

const TIMEOUT_MS = 10_000;

const Text = Type.String();

/** It travels in the header `acle-signature`, and covers the body by its digest. */
const NOTICE = new TokenKind(
  'acle-approval-notice+jwt',
  Type.Object({
    format: Type.Literal(1),
    iss: Text,
    jti: Text,
    sub: Text,
    tool: Text,
    exp: Type.Number(),
    body: Digest,
  }),
  'notice',
  'signature_invalid',
);

/** Gives what posts the notice of a waiting call. A webhook's URL is a secret, so no message holds it. */
export function approvalWebhook(
  typed: string,
  gate: string,
  key: SigningKey,
  log: Log,
): (pending: Pending) => void {
  const url = URL.canParse(typed) ? new URL(typed) : undefined;
  if (url?.protocol !== 'https:' && !(url?.protocol === 'http:' && isThisMachine(url.hostname))) {
    throw new AcleError(
      'usage',
      'approvalWebhook is not an https URL. Copy it again from its service.',
    );
  }
  const post = async ({ id, subject, name, tool, expiresAt, by }: Pending): Promise<void> => {
    const who = name === undefined ? quote(subject) : `${quote(name)} (${quote(subject)})`;
    const step = `Read it with "acle approve --list --gate ${gate}", then run "acle approve ${id} --gate ${gate}"`;
    const text = `${who} waits for approval of ${quote(tool)}. ${step}${by ? '' : ' where the gate runs'}.`;
    const body = JSON.stringify({ text: forSlack(text), mrkdwn: false });
    const claims = {
      iss: gate,
      jti: id,
      sub: subject,
      tool,
      exp: expiresAt / 1000,
      body: digestBytes(body),
    };
    const headers = {
      'content-type': 'application/json',
      'acle-signature': NOTICE.sign({ format: 1, ...claims }, key),
    };
    const http = new HttpClient({ maxBytes: 64 * 1024 });
    const { status } = await http
      .send({ url, method: 'POST', headers, body, signal: AbortSignal.timeout(TIMEOUT_MS) })
      .finally(() => http.close());
    if (status >= 300) throw new Error(`HTTP ${status}`);
  };
  return (pending) =>
    void post(pending).catch((error: unknown) => {
      const why = error instanceof HttpFailure ? error.reason : messageOf(error);
      log.warn(
        `approvalWebhook was not told of ${pending.id} (${why}). The call waits all the same.`,
      );
    });
}

/** Slack reads `<…>` as a link or a mention. */
function forSlack(text: string): string {
  return text.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');
}
