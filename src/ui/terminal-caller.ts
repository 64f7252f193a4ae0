import type { Confirmation } from '../core/host/confirmation.js';
import type { Caller, Host } from '../core/host/host.js';
import type { JsonObject } from '../core/json/json.js';
import { APPROVAL_PENDING } from '../core/mcp/acle-meta.js';
import { Exchange } from '../core/mcp/conversation.js';
import { defaultProfile, paramsFor, withMeta } from '../core/mcp/revision.js';
import { askYes, canAsk } from './ask.js';
import { formatRows, say } from './output.js';
import { questionRows } from './question-view.js';

/** A person at a terminal, or a script, as a client with no session and no capabilities. */
export function terminalCaller(
  host: Host,
  name: string,
  args: JsonObject,
): { caller: Caller; params: JsonObject } {
  const profile = defaultProfile(host.terms.signed.manifest.revisions);
  const exchange = new Exchange(({ method }) => {
    if (method === APPROVAL_PENDING)
      say('This call waits for approval. Run "acle approve" where the gate runs.');
  });
  const caller = {
    link: host.link(profile.revision),
    exchange,
    confirm: canAsk() ? confirm : undefined,
  };
  const params = paramsFor(profile, { name, arguments: args });
  // OpenTelemetry's way for a script to hand its trace to a program.
  const { TRACEPARENT: traceparent, TRACESTATE: tracestate } = process.env;
  return { caller, params: traceparent ? withMeta(params, { traceparent, tracestate }) : params };
}

function confirm(question: Confirmation): Promise<boolean> {
  say(formatRows(questionRows(question)));
  return askYes('Approve this call?');
}
