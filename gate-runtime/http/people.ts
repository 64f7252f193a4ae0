import type { IncomingMessage } from 'node:http';

import { AcleError, asAcleError } from '../../src/core/errors/errors.js';
import type { Principal } from '../../src/core/identity/access-token.js';
import { isArray, type JsonObject, objectOf, textOf } from '../../src/core/json/json.js';
import { tryParseJson } from '../../src/core/json/parse-json.js';
import { HttpRefusal, readBody, refusal } from '../../src/core/mcp/http/incoming.js';
import { isCaller } from '../../src/core/policy/conditions.js';
import { quote } from '../../src/core/text/text.js';
import type { GateParts } from './conversation.js';

/* The routes for a person, which an agent must not be able to use with the token that it holds. */

const MAX_BODY_BYTES = 128 * 1024;

/** `/approvals`, where callers whom a policy names read and decide the calls of others. */
export async function serveApprovals(
  request: IncomingMessage,
  who: Principal,
  servers: readonly GateParts[],
): Promise<JsonObject> {
  requireScope(who, 'acle:approve');
  const lists = servers.map(async (server) =>
    (await server.approvals.pending()).map((call) => ({ server, call })),
  );
  const waiting = (await Promise.all(lists)).flat();
  if (request.method === 'GET') {
    const theirs = waiting.filter(({ call }) => !objection(call, who));
    return {
      pending: theirs.map(({ server, call }) => ({
        ...call,
        server: server.trust.signed.manifest.name,
      })),
    };
  }
  if (request.method !== 'POST') throw refusal(405, 'Only GET and POST are served here.');
  const { id, verdict } = objectOf(tryParseJson(await readBody(request, MAX_BODY_BYTES)));
  if (typeof id !== 'string' || (verdict !== 'approved' && verdict !== 'denied')) {
    throw refusal(400, 'Send an "id", and the "verdict" approved or denied.');
  }
  const found = waiting.find(({ call }) => call['id'] === id);
  const refused = found && objection(found.call, who);
  if (refused) throw new HttpRefusal(403, refused);
  if (
    !found ||
    !(await found.server.approvals.decide(id, verdict, {
      approver: who.subject,
      approverName: who.name,
    }))
  ) {
    const why = `No call waits under the id ${quote(id)}. It has expired or was decided already.`;
    throw new HttpRefusal(
      404,
      new AcleError('approval_unknown', `${why} Run "acle approve --list".`),
    );
  }
  return { id, verdict, tool: textOf(found.call, 'tool'), subject: textOf(found.call, 'subject') };
}

function objection({ principal, by }: JsonObject, who: Principal): AcleError | undefined {
  if (principal === who.id)
    return new AcleError(
      'self_approval',
      'Nobody may decide their own call. Ask another approver.',
    );
  if (isArray(by) && by.every((condition) => isCaller(objectOf(condition), who))) return undefined;
  const advice = isArray(by)
    ? `Ask someone whom the rule's "by" names.`
    : "Ask the gate's operator.";
  return new AcleError(
    'out_of_bounds',
    `${quote(who.subject)} may not decide this call. ${advice}`,
  );
}

/** `/secrets`, where a caller stores their own secret, or with no value removes it. None is ever read. */
export async function serveSecrets(
  request: IncomingMessage,
  who: Principal,
  servers: readonly GateParts[],
): Promise<JsonObject> {
  requireScope(who, 'acle:account');
  if (request.method !== 'POST') throw refusal(405, 'Only POST is served here.');
  const { name, value } = objectOf(tryParseJson(await readBody(request, MAX_BODY_BYTES)));
  if (typeof name !== 'string' || (value !== undefined && typeof value !== 'string')) {
    throw refusal(400, 'Send a "name", and a "value" unless you want it removed.');
  }
  const [server, other] = servers.filter(({ userSecrets }) => userSecrets?.endpointsOf(name));
  if (!server?.userSecrets || other) {
    const cause = `${other ? 'Several servers here take' : 'No server here takes'} a user's own ${quote(name)}.`;
    throw new HttpRefusal(
      400,
      new AcleError('usage', `${cause} Use the name and URL that the refused call gave.`),
    );
  }
  await server.userSecrets.set(who, name, value).catch((error: unknown) => {
    const failure = asAcleError(error);
    throw new HttpRefusal(failure.exitStatus === 4 ? 503 : 400, failure);
  });
  server.audit.append('secret', {
    subject: who.subject,
    name: who.name,
    secret: name,
    outcome: value === undefined ? 'removed' : 'stored',
  });
  return {
    name,
    server: server.trust.signed.manifest.name,
    endpoints: server.userSecrets.endpointsOf(name),
  };
}

/** The refusal has no challenge, so that no MCP client asks for the scope by itself. */
function requireScope({ scopes }: Principal, scope: string): void {
  if (scopes.includes(scope)) return;
  const advice = `Run "acle login URL --add-scope ${scope}" in a home that no agent uses.`;
  throw new HttpRefusal(
    403,
    new AcleError('scope_required', `This takes a token with the scope ${scope}. ${advice}`),
  );
}
