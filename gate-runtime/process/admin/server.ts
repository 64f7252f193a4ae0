import type { IncomingMessage } from 'node:http';

import { type Static, type TSchema, Type } from '@sinclair/typebox';

import { parseUserJson } from '../../../src/core/config/user-file.js';
import { AcleError, asAcleError } from '../../../src/core/errors/errors.js';
import { homeKey } from '../../../src/core/identity/keys.js';
import { randomId } from '../../../src/core/json/digest.js';
import { type Json, type JsonObject, own } from '../../../src/core/json/json.js';
import { closed, oneOf, Shape } from '../../../src/core/json/shape.js';
import { readBody } from '../../../src/core/mcp/http/incoming.js';
import { type Listener, openListener, type TlsFiles } from '../../../src/core/mcp/http/listener.js';
import { sendJson } from '../../../src/core/mcp/http/reply.js';
import type { Limits } from '../../../src/core/mcp/limits.js';
import type { Home } from '../../../src/core/storage/home.js';
import { quote } from '../../../src/core/text/text.js';
import type { Activity, WatchedServer } from '../telemetry/activity.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { announce, checkAdminCredential } from './directory.js';
import { statusOf } from './status.js';

const MAX_BODY_BYTES = 16 * 1024;

export interface AdminListener {
  readonly url: string;
  /** Lists the gate in its home, with the servers that it has now. */
  announce(): Promise<unknown>;
  renewCertificate: Listener['renewCertificate'];
  close(): Promise<void>;
}

/** The admin routes, on a listener of their own. */
export async function serveAdmin(
  address: string,
  tls: TlsFiles | undefined,
  servers: () => readonly WatchedServer[],
  { home, limits, telemetry }: { home: Home; limits: Limits; telemetry: Telemetry },
): Promise<AdminListener> {
  const [id, key] = [randomId(), await homeKey(home, 'admin')];
  const routes = adminRoutes(servers, telemetry.activity);
  const answer = async (request: IncomingMessage): Promise<JsonObject> => {
    checkAdminCredential(request.headers.authorization, id, key, Date.now());
    const route = own(routes, `${request.method ?? ''} ${request.url ?? ''}`);
    if (route === undefined) throw new AcleError('usage', 'There is no such admin route.');
    const body = (await readBody(request, MAX_BODY_BYTES)).toString();
    return route(body === '' ? null : await parseUserJson(body, 'The request'));
  };

  const listener = await openListener(address, tls, limits, '--admin-listen');
  listener.serve((request, out) => {
    answer(request).then(
      (data) => sendJson(out, 200, { ok: true, ...data }),
      (error: unknown) => {
        const { code, message, exitStatus } = asAcleError(error);
        const status = code === 'token_invalid' ? 401 : exitStatus === 4 ? 503 : 400;
        sendJson(out, status, { ok: false, code, message });
      },
    );
  });
  const list = (): ReturnType<typeof announce> => {
    const urls = servers().flatMap(({ trust }) => trust.urls);
    const certificate = listener.certificate();
    return announce(home, { id, admin: listener.origin, certificate, urls });
  };
  const withdraw = await list().catch((error: unknown) => {
    listener.close();
    throw error;
  });
  return {
    url: listener.origin,
    announce: list,
    async renewCertificate(files) {
      await listener.renewCertificate(files);
      await list();
    },
    close: () => {
      listener.close();
      return withdraw();
    },
  };
}

const Name = Type.String({ minLength: 1, maxLength: 500 });
const Count = Type.Integer({ minimum: 0 });
const sinceShape = new Shape(closed({ after: Count, limit: Count }));
const decisionShape = new Shape(closed({ id: Name, verdict: oneOf(['approved', 'denied']) }));
const revokingShape = new Shape(
  closed({
    url: Type.String(),
    revocation: Type.Union([
      closed({ lease: Name }),
      closed({ subject: Name }),
      closed({ workload: Name }),
    ]),
  }),
);

export type AdminHandler = (body: Json) => JsonObject | Promise<JsonObject>;

/** What the holder of the admin credential may do, by `METHOD /path`. */
function adminRoutes(
  servers: () => readonly WatchedServer[],
  activity: Activity,
): Record<string, AdminHandler> {
  return {
    'POST /activity': (body) => statusOf(servers(), activity, checked(sinceShape, body)),

    'GET /approvals': async () => {
      const lists = servers().map(async ({ approvals, name }) =>
        (await approvals.pending()).map((pending) => ({ ...pending, server: name })),
      );
      return { pending: (await Promise.all(lists)).flat() };
    },

    'POST /approvals': async (body) => {
      const { id, verdict } = checked(decisionShape, body);
      for (const { approvals } of servers()) {
        if (await approvals.decide(id, verdict)) return {};
      }
      const advice = 'It has expired or was decided already. Run "acle approve --list".';
      throw new AcleError('usage', `No call waits under the id ${quote(id)}. ${advice}`);
    },

    'POST /revocations': async (body) => {
      const { url, revocation } = checked(revokingShape, body);
      const served = servers().find(({ trust }) => trust.urls.includes(url));
      if (served === undefined)
        throw new AcleError('usage', `This gate does not serve ${quote(url)}.`);
      const { trust, audit } = served;
      await trust.ledger.revoke(trust.signed.manifest.name, revocation);
      audit.append('revocation', revocation);
      await audit.sync();
      return {};
    },
  };
}

function checked<T extends TSchema>(shape: Shape<T>, body: unknown): Static<T> {
  if (shape.matches(body)) return body;
  throw new AcleError('input_invalid', `The admin request is malformed: ${shape.explain(body)}.`);
}
