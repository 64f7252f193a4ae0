import { AcleError, type ErrorCode } from '../../../src/core/base/errors.js';
import { quote } from '../../../src/core/base/text.js';
import { scanText } from '../../../src/core/manifest/scan/scan.js';

/** What follows from a refused request: the server is stopped, its calls fail, or nothing. */
export type Consequence = 'stop' | 'fail' | 'none';

/** Why a request does not leave. The reason holds nothing that the server wrote. */
export class Breach extends Error {
  override readonly name = 'Breach';

  constructor(
    readonly code: ErrorCode,
    readonly consequence: Consequence,
    readonly reason: string,
    readonly advice: string,
  ) {
    super(reason);
  }

  /** For the caller. Only this names the request, since its path may hold arguments. */
  toError(endpoint: string, line?: string): AcleError {
    const isShown = line !== undefined && scanText(line).length === 0;
    const what = isShown ? `The server's request ${quote(line, 200)}` : "The server's request";
    const effect = this.consequence === 'stop' ? ' and the server was stopped' : '';
    const message = `${what} to ${endpoint} was blocked${effect}: ${this.reason}. ${this.advice}`;
    return new AcleError(this.code, message, { endpoints: [endpoint] });
  }
}

export function uninspectable(what: string): Breach {
  const advice = 'An inspected endpoint takes only plain HTTP/1 requests; see docs/assurance.md.';
  return new Breach('egress_undeclared', 'fail', `${what} can't be inspected`, advice);
}

export function tooLarge(limit: number): Breach {
  const reason = `it holds or unpacks to more than can be inspected (${limit} bytes)`;
  return new Breach('limit_exceeded', 'fail', reason, 'Raise limits.inspectBytes in acle.yaml.');
}
