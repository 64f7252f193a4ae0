import { Type } from '@sinclair/typebox';

import { AcleError } from '../../../src/core/errors/errors.js';
import type { Json, JsonObject } from '../../../src/core/json/json.js';
import { closed, oneOf, Shape } from '../../../src/core/json/shape.js';
import { quote } from '../../../src/core/text/text.js';
import type { Activity } from '../telemetry/activity.js';
import type { WatchedServer } from '../telemetry/server.js';
import { statusOf } from './status.js';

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
export function adminRoutes(
  servers: () => readonly WatchedServer[],
  activity: Activity,
): Record<string, AdminHandler> {
  return {
    'POST /activity': (body) => {
      if (!sinceShape.matches(body)) throw malformed(sinceShape.explain(body));
      return statusOf(servers(), activity, body);
    },

    'GET /approvals': async () => {
      const lists = servers().map(async ({ approvals, name }) =>
        (await approvals.pending()).map((pending) => ({ ...pending, server: name })),
      );
      return { pending: (await Promise.all(lists)).flat() };
    },

    'POST /approvals': async (body) => {
      if (!decisionShape.matches(body)) throw malformed(decisionShape.explain(body));
      for (const { approvals } of servers()) {
        if (await approvals.decide(body.id, body.verdict)) return {};
      }
      const advice = 'It has expired or was decided already. Run "acle approve --list".';
      throw new AcleError('usage', `No call waits under the id ${quote(body.id)}. ${advice}`);
    },

    'POST /revocations': async (body) => {
      if (!revokingShape.matches(body)) throw malformed(revokingShape.explain(body));
      const served = servers().find(({ trust }) => trust.urls.includes(body.url));
      if (served === undefined)
        throw new AcleError('usage', `This gate does not serve ${quote(body.url)}.`);
      const { trust, audit } = served;
      await trust.ledger.revoke(trust.signed.manifest.name, body.revocation);
      audit.append('revocation', body.revocation);
      await audit.sync();
      return {};
    },
  };
}

function malformed(why: string): AcleError {
  return new AcleError('input_invalid', `The admin request is malformed: ${why}.`);
}
