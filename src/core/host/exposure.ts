import { AcleError } from '../errors/errors.js';
import { childPointer, own } from '../json/json.js';
import { isAmong } from '../manifest/inspection.js';
import type { Boundary } from '../policy/boundary.js';
import { printable, quote } from '../text/text.js';
import type { HostTerms } from './terms.js';

/** The classes of data that one Host's model has been shown. It may repeat them in any words. */
export class Exposure {
  /** Each class, and the first tool that handled it. */
  readonly #seen = new Map<string, string>();

  /** A call counts from when it is sent, since even its progress and its errors are read. */
  note({ signed }: HostTerms, { tool }: Boundary): void {
    for (const name of own(signed.manifest.tools, tool)?.data ?? []) {
      if (!this.#seen.has(name)) this.#seen.set(name, tool);
    }
  }

  /** @throws `data_flow_violation` if the call could reach what Host policy has closed by now */
  check({ signed, policy }: HostTerms, { tool, downstream }: Boundary): void {
    for (const [name, reader] of this.#seen) {
      const only = own(policy.document.afterReading, name);
      if (only === undefined) continue;
      const reach = [...(signed.manifest.server?.endpoints ?? []), ...downstream];
      const outside = reach.find((endpoint) => !isAmong(endpoint, only));
      if (outside === undefined) continue;
      const rule = policy.cite(childPointer('/afterReading', name));
      const cause = `${quote(tool)} can send to ${outside}, and this connection has read`;
      const what = `${printable(name)} data through ${quote(reader)}`;
      const advice = 'To make this call, start a new conversation and a new connection.';
      const message = `${cause} ${what}. Rule: ${rule}. ${advice}`;
      throw new AcleError('data_flow_violation', message, { rule, ran: false });
    }
  }
}
