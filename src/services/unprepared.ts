import { AcleError, type ErrorCode } from '../core/errors/errors.js';
import type { Log } from '../core/errors/log.js';
import type { Conversation } from '../core/mcp/conversation.js';
import { DEFAULT_LIMITS } from '../core/mcp/limits.js';
import { serveStdio } from '../core/mcp/stdio.js';

const MENDED_BY_JOINING: readonly ErrorCode[] = [
  'signer_untrusted',
  'manifest_unaccepted',
  'token_invalid',
];

/** A client speaks as soon as it has launched a server. Silence means a script, which wants the exit. */
const SILENCE_MS = 3000;

/** Answers each request on stdio with what to run, since few clients show a server's stderr. */
export async function tellClient(error: unknown, log: Log): Promise<void> {
  if (!(error instanceof AcleError)) return;
  if (!MENDED_BY_JOINING.includes(error.code) && error.details['unjoined'] !== true) return;
  const { stdin: input, stdout: output } = process;
  const timer = setTimeout(() => input.destroy(), SILENCE_MS).unref();
  const conversation: Conversation<void> = {
    answer() {
      clearTimeout(timer);
      return Promise.reject(error.with({ ran: false }));
    },
    accept: () => Promise.resolve(),
    close: () => Promise.resolve(),
  };
  await serveStdio(() => conversation, {
    input,
    output,
    maxMessageBytes: DEFAULT_LIMITS.messageBytes,
    log,
  });
}
