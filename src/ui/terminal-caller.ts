import { isErrorCode } from '../core/errors/errors.js';
import { silentLog } from '../core/errors/log.js';
import type { Confirmation } from '../core/host/confirmation.js';
import { HostConversation, openFront } from '../core/host/conversation.js';
import type { Caller, Host } from '../core/host/host.js';
import { type JsonObject, objectOf } from '../core/json/json.js';
import { APPROVAL_PENDING, ownRequest } from '../core/mcp/acle-meta.js';
import { Exchange } from '../core/mcp/conversation.js';
import { type Answer, failureIn } from '../core/mcp/message.js';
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
      say(
        'This call waits for approval. Have an approver or the gate\'s operator run "acle approve".',
      );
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

/** Sends what is no call, as that client. @throws a refusal */
export async function askServer(
  host: Host,
  method: string,
  params: JsonObject,
  exchange = new Exchange(() => undefined),
): Promise<Answer> {
  const profile = defaultProfile(host.terms.signed.manifest.revisions);
  const conversation = new HostConversation(
    openFront(host, 'as-errors', silentLog),
    undefined,
    profile.revision,
  );
  const answer = await conversation.answer(
    ownRequest(method, paramsFor(profile, params)),
    exchange,
  );
  if (answer.error && isErrorCode(objectOf(answer.error['data'])['code']))
    throw failureIn(answer.error);
  return answer;
}

function confirm(question: Confirmation): Promise<boolean> {
  say(formatRows(questionRows(question)));
  return askYes('Approve this call?');
}
